//! A model's folder: finding which kind it is, and writing one.

use std::{
    fs,
    io::{self, ErrorKind, Read},
    path::Path,
};

use super::{
    Architecture, Autoencoder, Trainer,
    config::{Config, ModelFormat, json_object},
    files::CONFIG,
    gemma_scope::{PARAMS, SETTINGS},
};
use crate::{
    Error, Result,
    io::{ArrayFile, AtomicFile, Spill, little_endian},
};

/// Gemma Scope 1's only file.
const ARCHIVE: &str = "params.npz";

impl Autoencoder {
    /// The files that a model's folder may have.
    pub const FILES: [&str; 6] =
        [CONFIG, "sae.safetensors", "sae_weights.safetensors", SETTINGS, PARAMS, ARCHIVE];

    /// Reads a folder that wgfuse, sparsify or SAELens wrote; or Gemma Scope's `params.npz` or
    /// `params.safetensors`, by its own name or its folder's.
    ///
    /// # Errors
    /// [`Error::Io`], and as [`Self::from_files`].
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let (folder, path) = (folder.as_ref(), folder.as_ref().join(CONFIG));
        let params = [folder.to_owned(), folder.join(PARAMS), folder.join(ARCHIVE)];
        if let Some(params) = params.iter().find(|it| it.is_file()).filter(|_| !path.exists()) {
            return Self::open_gemma_scope(params);
        }
        let bytes = fs::read(&path).map_err(|cause| no_model(folder, cause))?;
        let refuse = |problem| Error::Format { origin: format!("{path:?}"), problem };
        let mut config = Config::parse(&bytes).map_err(refuse)?;
        if config.is_transcoder.is_none() {
            // Older runs of sparsify said so only in their own settings, above their layers' folders.
            let run = read_if_there(&folder.join("..").join(SETTINGS))?;
            let run = run.and_then(|bytes| json_object(&bytes).ok());
            config.is_transcoder = run.and_then(|run| run.get("transcode")?.as_bool());
        }
        let file = ArrayFile::on_disk(&folder.join(config.weights_file()), &Spill::default())?;
        Self::read(config, config.tensors(), &file)
    }

    fn open_gemma_scope(path: &Path) -> Result<Self> {
        let is_params =
            |file: &ArrayFile| file.holds(if file.is_archive() { "W_enc" } else { "w_enc" });
        let file = match ArrayFile::on_disk(path, &Spill::default()) {
            Ok(file) if is_params(&file) => file,
            _ if is_other_zip(path) => {
                let problem = "is a zip archive: unpack it, and name the model's folder".into();
                return Err(Error::Format { origin: format!("{path:?}"), problem });
            }
            opened => {
                let problem =
                    format!("is not Gemma Scope's {ARCHIVE} or {PARAMS}: name a model's folder");
                return Err(opened?.refuse(problem));
            }
        };
        if file.is_archive() {
            return Self::read_gemma_scope(&file, None);
        }
        let beside = path.with_file_name(SETTINGS);
        if let Some(settings) = read_if_there(&beside)? {
            return Self::read_gemma_scope(&file, Some((format!("{beside:?}"), &settings)));
        }
        // Its publisher keeps each kind of model under a folder of that name.
        let whole = std::path::absolute(path).unwrap_or_default();
        let kind = whole.ancestors().nth(2).and_then(Path::file_name).unwrap_or_default();
        let model = Self::read_gemma_scope(&file, None)?;
        Ok(if kind == "transcoder" || kind == "transcoder_all" {
            model.into_transcoder()
        } else {
            model
        })
    }

    /// Writes [its two files](Self::to_files) into a folder, which is made if need be. Each is
    /// replaced atomically.
    ///
    /// # Errors
    /// [`Error::Io`]; [`Error::OutOfMemory`].
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.save_with(folder.as_ref(), Config::of(self, None)?)
    }

    /// The same, in the format that you name.
    ///
    /// # Errors
    /// As there, and [`Error::Setting`] if the format cannot express the model.
    pub fn save_as(&self, folder: impl AsRef<Path>, format: ModelFormat) -> Result<()> {
        self.save_with(folder.as_ref(), Config::of(self, Some(format))?)
    }

    fn save_with(&self, folder: &Path, config: Config) -> Result<()> {
        save(folder, config, |file| self.write_data(config, &mut |bytes| file.append(bytes)))
    }
}

impl Trainer {
    /// Writes the model as [`Autoencoder::save`] does. A TopK one goes a part at a time, so that it takes
    /// only a few megabytes.
    ///
    /// # Errors
    /// [`Error::Io`] or [`Error::Device`].
    pub fn save_autoencoder(&self, folder: impl AsRef<Path>) -> Result<()> {
        if self.architecture() == Architecture::BatchTopK {
            return self.autoencoder().wait()?.save(folder);
        }
        let (layers, backend) = (self.layer_views(), self.params.engine().as_backend());
        let config = Config::top_k([self.atoms(), self.width(), self.top()]);
        let views = Vec::from_iter(config.tensors().into_iter().map(|tensor| layers[tensor.place]));
        save(folder.as_ref(), config, |file| {
            backend
                .read_in_batches(&views.concat())
                .try_for_each(|words| file.append(&little_endian(&words?)))
        })
    }
}

fn save(
    folder: &Path,
    config: Config,
    append_data: impl FnOnce(&mut AtomicFile) -> Result<()>,
) -> Result<()> {
    fs::create_dir_all(folder).map_err(|cause| Error::Io { path: folder.into(), cause })?;
    let start = |name, bytes: &[u8]| {
        let mut file = AtomicFile::create(folder.join(name))?;
        file.append(bytes).map(|()| file)
    };
    let settings = start(CONFIG, &config.to_bytes())?;
    let mut weights = start(config.weights_file(), &config.header()?)?;
    append_data(&mut weights)?;
    // This is the one more likely to fail, which then leaves the old pair as it was.
    weights.commit()?;
    settings.commit()
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|cause| Error::Io { path: path.into(), cause }),
    }
}

/// Whether a file is a zip, and does not claim to be NumPy's.
fn is_other_zip(path: &Path) -> bool {
    let mut start = [0; 2];
    let is_zip = fs::File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
        && &start == b"PK";
    is_zip && path.extension().is_none_or(|ending| ending != "npz")
}

/// Why a folder's `cfg.json` could not be read, with what to do if the name is a usual mistake.
fn no_model(folder: &Path, cause: io::Error) -> Error {
    let has_model =
        |inner: &Path| [CONFIG, PARAMS, ARCHIVE].iter().any(|file| inner.join(file).exists());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let advice = match entries.map(|entry| entry.path()).filter(|inner| has_model(inner)).min() {
        _ if cause.kind() != ErrorKind::NotFound => None,
        Some(inner) => Some(format!("it has models in folders of their own: name one, such as {inner:?}")),
        None if folder.exists() || folder.is_absolute() || folder.iter().count() < 2 => None,
        None => Some(
            "there is no such folder. wgfuse downloads nothing: if this names a model on a hub, fetch it \
             with `hf download`, and name the folder that has its weights"
                .into(),
        ),
    };
    match advice {
        Some(advice) => {
            Error::Io { path: folder.into(), cause: io::Error::new(cause.kind(), advice) }
        }
        None => Error::Io { path: folder.join(CONFIG), cause },
    }
}
