use std::{fmt, path::Path};

use super::Contents;
use crate::{ParamsBuilder, Result, io::OnDisk};

/// A [`Checkpoint`](crate::Checkpoint) that stays on disk, so that loading it takes only a few
/// megabytes beyond the model. Holding one means that its bytes have been checked.
///
/// The file is kept open. wgfuse may save over it meanwhile, and this still reads the old one.
///
/// ```
/// use wgfuse::{AdamW, CheckpointFile, Engine, Optimizer, Params};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("run.safetensors");
/// let params = Params::builder().add("w", [8]).build(&Engine::auto()?)?;
/// let adamw = Optimizer::builder(AdamW::new(1e-3)).build(&params)?;
/// adamw.save_with_notes(&params, &path, &[("epoch", "3")])?;
///
/// let file = CheckpointFile::open(&path)?;
/// let mut params = file.params().build(&Engine::cpu())?;
/// let adamw = Optimizer::from_file(&mut params, &file)?;
/// assert_eq!(file.note("epoch"), Some("3"));
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct CheckpointFile(pub(crate) Contents<OnDisk>);

impl CheckpointFile {
    /// Opens a file, and reads it through once to check it. It cannot be a pipe.
    ///
    /// # Errors
    /// As [`Checkpoint::open`](crate::Checkpoint::open).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Contents::check(format!("{path:?}"), OnDisk::open(path)?).map(Self)
    }

    /// The text that was saved under `key`.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.0.any().note(key)
    }

    /// As [`Checkpoint::params`](crate::Checkpoint::params).
    pub fn params(&self) -> ParamsBuilder {
        self.0.any().params()
    }
}

impl fmt::Debug for CheckpointFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.any().fmt(f)
    }
}
