//! Checkpoints: a run's whole state, as safetensors. `docs/file-formats.md` describes the format.

mod load;
mod manifest;
mod save;

use std::fmt;

use manifest::{CHECKSUM, METADATA, Manifest};
use safetensors::Dtype;

use crate::{
    Result,
    io::{ArrayFile, Stored, serialise},
};

/// A run's weights, moments, step counts, averages, loss scale and settings, by tensor name.
///
/// It loads on any back end, and on the one that made it the run continues bit for bit. Holding one
/// means that its bytes have been checked.
///
/// ```
/// use wgfuse::{AdamW, Checkpoint, Engine, Optimizer, Params};
///
/// let mut params = Params::builder().add("w", [8]).build(&Engine::auto()?)?;
/// let mut adamw = Optimizer::builder(AdamW::new(1e-3)).build(&params)?;
/// adamw.step(&mut params)?;
/// let bytes = adamw.checkpoint(&params).wait()?.as_bytes().to_vec();
///
/// let checkpoint = Checkpoint::from_bytes(bytes)?;
/// let mut params = checkpoint.params().build(&Engine::cpu())?;
/// let adamw = Optimizer::from_checkpoint(&mut params, &checkpoint)?;
/// assert_eq!(adamw.read_step_count("w").wait()?, 1);
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Checkpoint {
    file: ArrayFile,
    manifest: Manifest,
}

impl Checkpoint {
    /// Reads and checks a file.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io), and as [`Self::from_bytes`].
    #[cfg(not(target_family = "wasm"))]
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::check(ArrayFile::read(path.as_ref())?)
    }

    /// Checks the bytes of a file.
    ///
    /// # Errors
    /// [`Error::Format`](crate::Error::Format) if they are damaged or no checkpoint, and
    /// [`Error::Version`](crate::Error::Version) if a later wgfuse wrote them.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::check(ArrayFile::from_safetensors("the checkpoint", bytes.into())?)
    }

    fn check(file: ArrayFile) -> Result<Self> {
        let (manifest, text) = Manifest::of(&file)?;
        if file.names().any(|name| name == CHECKSUM) {
            let found = manifest::checksum(text, contents(&file));
            if file.integer(CHECKSUM)? != i64::from(found) {
                return Err(file.refuse("is damaged: its checksum does not match"));
            }
        }
        manifest.validate(&file)?;
        Ok(Self { file, manifest })
    }

    /// Lays out a manifest and its tensors, which come in the order of their names.
    fn write<'a>(manifest: Manifest, tensors: impl Iterator<Item = Stored<'a>>) -> Result<Self> {
        let (text, mut tensors) =
            (serde_json::json!(manifest).to_string(), Vec::from_iter(tensors));
        let checksum = i64::from(manifest::checksum(&text, tensors.iter().copied())).to_le_bytes();
        tensors.push((CHECKSUM, Dtype::I64, &[], &checksum));
        let bytes = serialise(tensors.into_iter(), (METADATA, &text))?;
        Ok(Self { file: ArrayFile::from_safetensors("the checkpoint", bytes)?, manifest })
    }

    /// Adds or replaces some text of the caller's, such as how far the data has been read, so that
    /// it is saved in the same atomic write. This copies the checkpoint.
    ///
    /// # Errors
    /// [`Error::Limit`](crate::Error::Limit) if the header passes safetensors' 100 MB.
    pub fn with_note(self, key: &str, text: &str) -> Result<Self> {
        let Self { file, mut manifest } = self;
        manifest.version = manifest::VERSION;
        manifest.notes.insert(key.into(), text.into());
        Self::write(manifest, contents(&file))
    }

    /// What [`Self::with_note`] saved under `key`.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.manifest.notes.get(key).map(String::as_str)
    }

    /// The bytes of its file.
    pub fn as_bytes(&self) -> &[u8] {
        self.file.bytes()
    }

    /// Writes it atomically: whatever happens, `path` holds all of the old file or all of the new.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io).
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        let mut file = crate::io::AtomicFile::create(path)?;
        file.append(self.as_bytes())?;
        file.commit()
    }

    /// Each tensor's name and shape, in the order of the names.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let shape =
            |name| self.file.shape(&manifest::key(manifest::WEIGHT, name)).unwrap_or_default();
        self.manifest.tensors.keys().map(move |name| (name.as_str(), shape(name)))
    }

    /// Declares its tensors, with gradients of the precision that they had, for a model whose shapes
    /// only the checkpoint knows.
    pub fn params(&self) -> crate::ParamsBuilder {
        let declared = self.tensors().fold(crate::Params::builder(), |params, (name, shape)| {
            params.gradient_precision(self.manifest.tensors[name].gradient).add(name, shape)
        });
        declared.gradient_precision(crate::Precision::F32)
    }
}

/// The tensors that the checksum covers.
fn contents(file: &ArrayFile) -> impl Iterator<Item = Stored<'_>> {
    file.stored().filter(|&(name, ..)| name != CHECKSUM)
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tensors()).finish()
    }
}
