//! A trainer's checkpoint is its optimizer's, with its own settings in a note.

use super::{
    DECODER, LENGTHS, RECENT, Trainer, UNIT,
    builder::declare,
    course::{Course, RUN_NOTE},
    settings::Settings,
    threshold,
};
use crate::{Checkpoint, Engine, Error, Readback, Result, optimizer::Contents};

const NOTE: &str = "wgfuse.trainer";

impl Trainer {
    /// Fetches all that a run needs to go on, as of the steps submitted so far.
    pub fn checkpoint(&self) -> Readback<Checkpoint> {
        self.with_notes(&[], |notes| self.optimizer.checkpoint_with_notes(&self.params, notes))
    }

    /// Writes a checkpoint a part at a time, as [`Optimizer::save_with_notes`](crate::Optimizer::save_with_notes) does.
    ///
    /// # Errors
    /// As there.
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>, notes: &[(&str, &str)]) -> Result<()> {
        self.with_notes(notes, |notes| self.optimizer.save_with_notes(&self.params, path, notes))
    }

    /// Calls `save` with the caller's notes and the trainer's own.
    fn with_notes<T>(&self, notes: &[(&str, &str)], save: impl FnOnce(&[(&str, &str)]) -> T) -> T {
        let own = serde_json::json!(self.settings).to_string();
        let run = self.course.as_ref().map(|course| course.note(&self.optimizer));
        let run = run.as_deref().map(|text| (RUN_NOTE, text));
        save(&[run.as_slice(), notes, &[(NOTE, &own)]].concat())
    }

    /// Resumes a run. On the device that made the checkpoint, it goes on bit for bit.
    ///
    /// If the checkpoint is from a run's folder, the trainer follows that run's schedule, until the caller
    /// sets the [learning rate's factor](crate::Optimizer::set_lr_factor). Its own checkpoints keep the
    /// run's settings, so that the run can go on from them.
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
        let recent = checkpoint.tensors().find(|&(name, _)| name == RECENT);
        let recent = recent.and_then(|(_, shape)| shape.first().copied()).filter(|&rows| rows > 0);
        let recent = settings.is_ragged().then(|| recent.unwrap_or(threshold::rows_kept(width)));
        let mut params = declare(atoms, width, [LENGTHS, UNIT].map(has), recent).build(engine)?;
        let optimizer = checkpoint.resume(&mut params)?;
        let mut trainer = Self::assemble(params, optimizer, settings)?;
        if let Some(note) = checkpoint.note(RUN_NOTE) {
            trainer.join_run(note, checkpoint.steps());
        }
        Ok(trainer)
    }

    /// Changes the steps in all, which stretches the schedule, and follows that again.
    ///
    /// # Errors
    /// [`Error::Setting`] if it has taken more already, or has no schedule.
    pub fn set_steps(&mut self, steps: u64) -> Result<()> {
        let problem = || {
            Error::setting(
                "steps",
                "can be set only with a schedule, or for a checkpoint of wgfuse train",
            )
        };
        self.course.as_mut().ok_or_else(problem)?.set_steps(steps, &mut self.optimizer)
    }

    /// Makes it the trainer of the run with these settings, which has taken so many steps.
    pub(crate) fn join_run(&mut self, note: &str, taken: u64) {
        self.course = Course::parse(note, taken, &mut self.optimizer);
    }
}
