use std::fmt;

use safetensors::Dtype;

use super::{
    Contents,
    manifest::{CHECKSUM, METADATA, Manifest, VERSION},
};
use crate::{
    Error, ParamsBuilder, Result,
    io::{Checksum, Header, Outline, WriteAt},
};

const ORIGIN: &str = "the checkpoint";

/// A run's weights, moments, step counts, averages, loss scale and settings, by tensor name.
///
/// It loads on any back end, and on the one that made it the run continues bit for bit. Holding one
/// means that its bytes have been checked. They are all in memory; for a large model, see
/// `Optimizer::save` and `CheckpointFile`.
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
pub struct Checkpoint(pub(crate) Contents<Vec<u8>>);

impl Checkpoint {
    /// Reads and checks a file.
    ///
    /// # Errors
    /// [`Error::Io`], and as [`Self::from_bytes`].
    #[cfg(not(target_family = "wasm"))]
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Contents::check(format!("{path:?}"), bytes).map(Self)
    }

    /// Checks the bytes of a file.
    ///
    /// # Errors
    /// [`Error::Format`] if they are damaged or no checkpoint, and [`Error::Version`] if a later
    /// wgfuse wrote them.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Contents::check(ORIGIN.into(), bytes.into()).map(Self)
    }

    /// Takes bytes that need no checking.
    pub(super) fn written(manifest: Manifest, file: Vec<u8>) -> Result<Self> {
        Ok(Self(Contents { header: Header::of_safetensors(ORIGIN.into(), &file)?, manifest, file }))
    }

    /// Adds or replaces some text of the caller's, such as how far the data has been read, so that
    /// it is saved in the same atomic write.
    ///
    /// # Errors
    /// [`Error::Limit`] if the header passes safetensors' 100 MB; [`Error::OutOfMemory`].
    pub fn with_note(mut self, key: &str, text: &str) -> Result<Self> {
        self.0.manifest.version = VERSION;
        self.0.manifest.notes.insert(key.into(), text.into());
        let text = self.0.manifest.text();
        let checksum = self.0.any().checksum(Checksum::new(text.as_bytes()))?;

        // Only the header is replaced. A file that had no checksum gains one before its data.
        let Contents { header, manifest, mut file } = self.0;
        let entries = Vec::from_iter(&header.entries);
        let mut tensors = Vec::from_iter(entries.iter().map(|&(name, entry)| {
            (name.as_str(), entry.dtype.unwrap_or(Dtype::U8), &*entry.shape)
        }));
        let slot = tensors.iter().position(|&(name, ..)| name == CHECKSUM).unwrap_or_else(|| {
            tensors.push((CHECKSUM, Dtype::I64, &[]));
            entries.len()
        });
        let place =
            |at: usize| entries.get(at).map(|(_, entry)| (entry.bytes.start, entry.bytes.end));
        let Outline { header: mut head, places, len } =
            Outline::in_order(&tensors, place, (METADATA, &text))?;

        let data: usize = entries.iter().map(|(_, entry)| entry.bytes.len()).sum();
        head.resize(len - data, 0);
        let grown = file.try_reserve_exact(len.saturating_sub(file.len()));
        grown.map_err(|_| Error::OutOfMemory("the checkpoint cannot grow".into()))?;
        file.splice(..file.len() - data, head);
        file.write_at(places[slot].start, &checksum.to_le_bytes())?;
        Self::written(manifest, file)
    }

    /// What [`Self::with_note`] saved under `key`.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.0.any().note(key)
    }

    /// The bytes of its file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.file
    }

    /// Writes it atomically: whatever happens, `path` holds all of the old file or all of the new.
    ///
    /// # Errors
    /// [`Error::Io`].
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        let mut file = crate::io::AtomicFile::create(path)?;
        file.append(self.as_bytes())?;
        file.commit()
    }

    /// Each tensor's name and shape, in the order of the names.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.0.any().tensors()
    }

    /// Declares its tensors, with the precisions that they had, for a model whose shapes
    /// only the checkpoint knows.
    pub fn params(&self) -> ParamsBuilder {
        self.0.any().params()
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.any().fmt(f)
    }
}
