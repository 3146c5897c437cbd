//! A trainer's checkpoint is its optimizer's, with its own settings in a note.

use super::{DECODER, LENGTHS, Trainer, UNIT, builder::declare, settings::Settings};
use crate::{Checkpoint, Engine, Error, Readback, Result, optim::Contents};

const NOTE: &str = "wgfuse.trainer";

impl Trainer {
    /// Fetches all that a run needs to go on, as of the steps submitted so far.
    pub fn checkpoint(&self) -> Readback<Checkpoint> {
        self.optimizer.checkpoint_with_notes(&self.params, &[(NOTE, &self.note())])
    }

    /// Writes a checkpoint a part at a time, as [`Optimizer::save_with_notes`](crate::Optimizer::save_with_notes) does.
    ///
    /// # Errors
    /// As there.
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>, notes: &[(&str, &str)]) -> Result<()> {
        let own = self.note();
        self.optimizer.save_with_notes(&self.params, path, &[notes, &[(NOTE, &own)]].concat())
    }

    fn note(&self) -> String {
        serde_json::json!(self.settings).to_string()
    }

    /// Resumes a run. On the device that made the checkpoint, it goes on bit for bit.
    ///
    /// # Errors
    /// [`Error::Mismatch`] unless a trainer made it, and those of building one.
    pub fn from_checkpoint(engine: &Engine, checkpoint: &Checkpoint) -> Result<Self> {
        Self::resume(engine, checkpoint.0.any())
    }

    /// As [`Self::from_checkpoint`], reading the file a part at a time.
    ///
    /// # Errors
    /// As there, and [`Error::Io`].
    #[cfg(not(target_family = "wasm"))]
    pub fn from_file(engine: &Engine, file: &crate::CheckpointFile) -> Result<Self> {
        Self::resume(engine, file.0.any())
    }

    fn resume(engine: &Engine, checkpoint: &Contents) -> Result<Self> {
        let settings = checkpoint.note(NOTE).and_then(|text| serde_json::from_str(text).ok());
        let decoder = checkpoint.tensors().find(|&(name, _)| name == DECODER);
        let (Some(settings), Some((_, &[atoms, width]))) = (settings, decoder) else {
            return Err(Error::Mismatch("it is not a trainer's".into()));
        };
        Settings::validate(&settings, engine, atoms, width)?;
        let has = |wanted| checkpoint.tensors().any(|(name, _)| name == wanted);
        let mut params = declare(atoms, width, [LENGTHS, UNIT].map(has)).build(engine)?;
        let optimizer = checkpoint.resume(&mut params)?;
        Self::assemble(params, optimizer, settings)
    }
}
