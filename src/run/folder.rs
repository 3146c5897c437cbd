//! A run's folder: its checkpoint, its model and its history.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{CHECKPOINT, FILES, METRICS, history::History, recipe::Recipe};
use crate::{
    Architecture, CheckpointFile, Error, Result, Trainer, autoencoder::RUN_NOTE, io::AtomicFile,
};

const LOCK: &str = ".wgfuse.lock";

/// The folder of a [`Run`](super::Run). No other can use it meanwhile: that is an [`Error::Io`] of the
/// kind `ResourceBusy`.
pub struct Folder {
    path: PathBuf,
    /// Whether it was made for this run, and so is removed if that saves nothing.
    is_new: bool,
    lock: File,
    /// The run that is to be resumed.
    pub(super) saved: Option<(CheckpointFile, Recipe)>,
}

impl Folder {
    /// For a new run. It is made if need be.
    ///
    /// # Errors
    /// [`Error::Io`], of the kind `AlreadyExists` if it holds a run.
    pub fn vacant(path: impl AsRef<Path>) -> Result<Self> {
        let folder = Self::overwriting(path)?;
        let Some(file) = FILES.iter().find(|file| folder.path.join(file).exists()) else {
            return Ok(folder);
        };
        let cause =
            io::Error::new(ErrorKind::AlreadyExists, format!("it already holds a run's {file}"));
        Err(Error::Io { path: folder.path.clone(), cause })
    }

    /// For a new run, in the first of `stem`, `stem-2` and so on that does not exist.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn numbered(stem: &str) -> Result<Self> {
        let (mut path, mut number) = (PathBuf::from(stem), 1_u64);
        loop {
            match fs::create_dir(&path) {
                Ok(()) => return Self::claim(path, true),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(cause) => return Err(Error::Io { path, cause }),
            }
            path = format!("{stem}-{number}").into();
        }
    }

    /// For a new run, which replaces any that is there.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn overwriting(path: impl AsRef<Path>) -> Result<Self> {
        Self::claim(path.as_ref().into(), !path.as_ref().exists())
    }

    /// For going on with the run that is there, on the same data.
    ///
    /// # Errors
    /// As [`CheckpointFile::open`], and [`Error::Format`] if no run wrote its checkpoint.
    pub fn resuming(path: impl AsRef<Path>) -> Result<Self> {
        let (given, path) = (path.as_ref(), path.as_ref().join(CHECKPOINT));
        path.metadata().map_err(|cause| Error::Io { path: path.clone(), cause })?;
        let mut folder = Self::claim(given.into(), false)?;
        let checkpoint = CheckpointFile::open(&path)?;
        let recipe = checkpoint.note(RUN_NOTE).and_then(|text| serde_json::from_str(text).ok());
        let recipe = recipe.ok_or_else(|| Error::Format {
            origin: format!("{path:?}"),
            problem: "was not written by wgfuse train".into(),
        })?;
        folder.saved = Some((checkpoint, recipe));
        Ok(folder)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn claim(path: PathBuf, is_new: bool) -> Result<Self> {
        let lock = || {
            if path.is_file() {
                return Err(ErrorKind::NotADirectory.into());
            }
            fs::create_dir_all(&path)?;
            let lock =
                File::options().write(true).create(true).truncate(false).open(path.join(LOCK))?;
            // A file system that has no locks is no reason to stop.
            let is_held = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
            if is_held || lock.metadata()?.len() > 0 {
                return Err(io::Error::new(ErrorKind::ResourceBusy, "another run is using it"));
            }
            Ok(lock)
        };
        match lock() {
            Ok(lock) => Ok(Self { path, is_new, lock, saved: None }),
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    /// Refuses data that a save would replace.
    pub(super) fn require_apart<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<()> {
        let own = Vec::from_iter(FILES.iter().flat_map(|file| self.path.join(file).canonicalize()));
        let is_own = |input: &&Path| input.canonicalize().is_ok_and(|real| own.contains(&real));
        match inputs.find(|input| !own.is_empty() && is_own(input)) {
            Some(input) => Err(Error::Data(format!("the run would replace the input {input:?}"))),
            None => Ok(()),
        }
    }

    /// What it has of the first so many steps.
    pub(super) fn history(&self, steps: u64) -> Result<History> {
        let path = self.path.join(METRICS);
        match fs::read(&path) {
            Ok(bytes) => Ok(History::parse(&String::from_utf8_lossy(&bytes), steps)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(History::default()),
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    pub(super) fn save_history(&self, history: &History) -> Result<()> {
        let mut file = AtomicFile::create(self.path.join(METRICS))?;
        file.append(history.to_text().as_bytes())?;
        file.commit()
    }

    /// Writes the checkpoint and then the model, each file atomically.
    pub(super) fn save(&self, trainer: &Trainer) -> Result<()> {
        trainer.save(self.path.join(CHECKPOINT), &[])?;
        trainer.save_autoencoder(&self.path)?;
        // A run that this one has overwritten may have been of the other architecture.
        let is_top_k = trainer.architecture() == Architecture::TopK;
        _ = fs::remove_file(self.path.join(if is_top_k {
            "sae_weights.safetensors"
        } else {
            "sae.safetensors"
        }));
        Ok(())
    }
}

/// The lock's file stays for as long as its folder does, or two runs could each lock one.
impl Drop for Folder {
    fn drop(&mut self) {
        let is_empty = || fs::read_dir(&self.path).is_ok_and(|entries| entries.count() <= 1);
        if self.is_new && is_empty() && fs::remove_file(self.path.join(LOCK)).is_ok() {
            // A run that had opened the file will get its lock, and this tells it that that is void.
            _ = self.lock.set_len(1);
            _ = fs::remove_dir(&self.path);
        }
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Folder({:?})", self.path)
    }
}
