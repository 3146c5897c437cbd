//! A trainer's checkpoint is its optimizer's, with its own settings in a note.

use super::{
    DECODER, Trainer,
    builder::{Settings, declare},
};
use crate::{Checkpoint, Engine, Error, Optimizer, Readback, Result};

const NOTE: &str = "wgfuse.trainer";

impl Trainer {
    /// Fetches all that a run needs to go on, as of the steps submitted so far.
    pub fn checkpoint(&self) -> Readback<Checkpoint> {
        let settings = serde_json::json!(self.settings).to_string();
        self.optimizer.checkpoint(&self.params).map(move |saved| saved.with_note(NOTE, &settings))
    }

    /// Resumes a run. On the device that made the checkpoint, it goes on bit for bit.
    ///
    /// # Errors
    /// [`Error::Mismatch`] unless a trainer made it, and those of building one.
    pub fn from_checkpoint(engine: &Engine, checkpoint: &Checkpoint) -> Result<Self> {
        let settings = checkpoint.note(NOTE).and_then(|text| serde_json::from_str(text).ok());
        let decoder = checkpoint.tensors().find(|&(name, _)| name == DECODER);
        let (Some(settings), Some((_, &[atoms, width]))) = (settings, decoder) else {
            return Err(Error::Mismatch("it is not a trainer's".into()));
        };
        Settings::validate(&settings, engine, atoms, width)?;
        let mut params = declare(atoms, width).build(engine)?;
        let optimizer = Optimizer::from_checkpoint(&mut params, checkpoint)?;
        Self::assemble(params, optimizer, settings)
    }
}
