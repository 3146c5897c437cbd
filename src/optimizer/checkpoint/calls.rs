//! An optimizer's calls that save and load.

#[cfg(not(target_family = "wasm"))]
use std::path::Path;

#[cfg(not(target_family = "wasm"))]
use super::CheckpointFile;
use super::{Checkpoint, save};
#[cfg(doc)]
use crate::Error;
use crate::{Optimizer, Params, Readback, Result};

impl Optimizer {
    /// Fetches a checkpoint of all that has been submitted so far. Later steps need not wait for it.
    ///
    /// Weights in the caller's buffers need `COPY_SRC` for this, and those in slices must be lent.
    /// It fails with [`Error::Setting`] if the [loss scale's tensor](Self::loss_scale) has been given
    /// a value that is no scale.
    pub fn checkpoint(&self, params: &Params) -> Readback<Checkpoint> {
        self.checkpoint_with_notes(params, &[])
    }

    pub(crate) fn checkpoint_with_notes(
        &self,
        params: &Params,
        notes: &[(&str, &str)],
    ) -> Readback<Checkpoint> {
        save::fetch(self, params, notes)
    }

    /// Resumes a run: writes the checkpoint's weights into `params`, and builds the optimizer that
    /// made it, with the same groups, rules and options.
    ///
    /// Tensors are matched by name. Weights in the caller's buffers need `COPY_DST`, and those in
    /// slices must be lent. It goes to the queue at once, so submit recorded steps first.
    ///
    /// # Errors
    /// [`Error::Mismatch`] unless the names and shapes are the same. Nothing is loaded then.
    pub fn from_checkpoint(params: &mut Params, checkpoint: &Checkpoint) -> Result<Self> {
        checkpoint.0.any().resume(params)
    }

    /// As [`Self::from_checkpoint`], in place. Bindings of the weights, the gradients, the half
    /// copies and the loss scale stay valid. The old state's buffers are destroyed.
    ///
    /// The checkpoint's settings replace this optimizer's, except that a group of the same name keeps
    /// its half copy and its state's precision, to which the moments are converted.
    ///
    /// # Errors
    /// As there; [`Error::Mismatch`] also if a tensor was trained by a rule of another name, or
    /// would lose its half copy; [`Error::Setting`] if its rule cannot keep state of this precision.
    pub fn load(&mut self, params: &mut Params, checkpoint: &Checkpoint) -> Result<()> {
        checkpoint.0.any().reload(self, params)
    }
}

#[cfg(not(target_family = "wasm"))]
impl Optimizer {
    /// Writes a checkpoint to `path` atomically. It goes a part at a time, so this takes only a few
    /// megabytes, and no other thread should change the weights meanwhile.
    ///
    /// # Errors
    /// As [`Self::checkpoint`] and [`Checkpoint::save`].
    pub fn save(&self, params: &Params, path: impl AsRef<Path>) -> Result<()> {
        self.save_with_notes(params, path, &[])
    }

    /// As [`Self::save`], with [notes](Checkpoint::with_note), each a key and its text.
    ///
    /// # Errors
    /// As there.
    pub fn save_with_notes(
        &self,
        params: &Params,
        path: impl AsRef<Path>,
        notes: &[(&str, &str)],
    ) -> Result<()> {
        save::stream(self, params, path.as_ref(), notes)
    }

    /// As [`Self::from_checkpoint`], reading the file a part at a time.
    ///
    /// # Errors
    /// As there, and [`Error::Io`] if the disk fails or another program writes into the file. Some of
    /// the weights may have been replaced then.
    pub fn from_file(params: &mut Params, file: &CheckpointFile) -> Result<Self> {
        file.0.any().resume(params)
    }

    /// As [`Self::load`], reading the file a part at a time.
    ///
    /// # Errors
    /// As there, and as [`Self::from_file`].
    pub fn load_file(&mut self, params: &mut Params, file: &CheckpointFile) -> Result<()> {
        file.0.any().reload(self, params)
    }
}
