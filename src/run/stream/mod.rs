//! Training on batches that come one at a time, with the care that a run takes over its files.

mod health;
mod outliers;

use std::{fmt, path::Path};

use health::Health;
use outliers::{Limit, Lookout};
use serde::{Deserialize, Serialize};

use super::event::Warning;
use crate::{
    CheckpointFile, Engine, Error, Matrix, Result, Trainer, autoencoder::evaluation::is_sound,
};

/// The key of its [`Memory`] among a checkpoint's notes.
const NOTE: &str = "wgfuse.stream";

/// A [`Trainer`] for batches that come as they are made, such as from a forward hook. It warns of
/// outliers and of skipped batches, and fails if the run diverges.
///
/// If the trainer was given nothing to start from, the stream keeps its first batches. Once they have a
/// row for each atom, and 2,048, it starts again with those as the [sample](crate::TrainerBuilder::sample),
/// and takes their steps again.
///
/// ```
/// use wgfuse::{Engine, Matrix, Trainer, check::Random, run::Stream};
///
/// let trainer = Trainer::builder().atoms(64).width(8).top(4).build(&Engine::auto()?)?;
/// let (mut stream, mut data) = (Stream::new(trainer)?.drop_outliers(4.0)?, Random::new(0));
/// for _ in 0..50 {
///     for warning in stream.step(Matrix::new(&data.normal(128 * 8), 8)?)? {
///         eprintln!("{warning}");
///     }
/// }
/// let model = stream.trainer().autoencoder().wait()?;
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Stream {
    trainer: Trainer,
    memory: Memory,
    lookout: Lookout,
    health: Health,
}

/// What it keeps in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    /// The batches so far, while it has yet to start again.
    first: Option<Vec<Early>>,
    /// The numbers in those.
    gathered: usize,
    limit: Option<Limit>,
    /// As of the last save.
    best_fvu: Option<f64>,
}

/// One of the first batches, and the learning rate's factor that it had.
#[derive(Serialize, Deserialize)]
struct Early {
    /// There are none if a number was not finite.
    rows: Option<Vec<f32>>,
    lr_factor: f64,
}

impl Stream {
    /// The fewest rows that it starts again from.
    const SAMPLE: usize = 2048;

    /// Takes charge of a trainer, which may have taken steps.
    ///
    /// # Errors
    /// [`Error::Device`].
    pub fn new(trainer: Trainer) -> Result<Self> {
        let report = trainer.metrics().wait()?.report;
        let is_new = trainer.started_blind() && report.applied + report.skipped == 0;
        Ok(Self::with(trainer, Memory { first: is_new.then(Vec::new), ..Memory::default() }))
    }

    fn with(trainer: Trainer, memory: Memory) -> Self {
        Self { trainer, lookout: Lookout::default(), health: Health::new(memory.best_fvu), memory }
    }

    /// Resumes from any trainer's checkpoint.
    ///
    /// # Errors
    /// As [`Trainer::from_file`].
    pub fn from_file(engine: &Engine, file: &CheckpointFile) -> Result<Self> {
        let trainer = Trainer::from_file(engine, file)?;
        match file.note(NOTE).map(serde_json::from_str) {
            None => Self::new(trainer),
            Some(Ok(memory)) => Ok(Self::with(trainer, memory)),
            Some(Err(cause)) => {
                Err(Error::Mismatch(format!("its note {NOTE:?} is damaged: {cause}")))
            }
        }
    }

    /// Leaves out the rows whose norm is above this many times the median of the first 4,096.
    ///
    /// # Errors
    /// [`Error::Setting`] unless it is at least 1.
    pub fn drop_outliers(mut self, factor: f64) -> Result<Self> {
        self.memory.limit = Some(Limit::new(factor)?);
        Ok(self)
    }

    /// Takes a step, and gives any warnings. On a GPU, those and a divergence may come three steps late.
    ///
    /// # Errors
    /// [`Error::Diverged`], after taking the step, for as long as a [`Guard`](crate::Guard) with a patience
    /// of 100 steps says so of the batches; and as [`Trainer::step`].
    pub fn step(&mut self, batch: Matrix<'_>) -> Result<Vec<Warning>> {
        self.trainer.admit(batch.rows(), batch.width())?;
        let (values, width) = (batch.to_f32(), batch.width());
        let mut limit = self.memory.limit.clone();
        let kept =
            limit.as_mut().map_or(values.as_ref().into(), |limit| limit.take(&values, width));
        let rows = Matrix::new(&kept, width)?;
        if rows.rows() > 0 {
            self.trainer.step(rows)?;
        }
        self.memory.limit = limit;
        let mut warnings = Vec::from_iter(self.lookout.see(rows));
        let followed = self.health.follow(&self.trainer, rows.rows());

        if let Some(first) = &mut self.memory.first {
            let own = is_sound(&kept).then(|| values.to_vec());
            self.memory.gathered += own.as_ref().map_or(0, Vec::len);
            first.push(Early { rows: own, lr_factor: self.trainer.optimizer().settings.lr_factor });
            if self.memory.gathered / width >= self.trainer.atoms().max(Self::SAMPLE) {
                self.start_again()?;
            }
        }
        warnings.extend(followed?);
        Ok(warnings)
    }

    fn start_again(&mut self) -> Result<()> {
        let (first, width) = (self.memory.first.take().unwrap_or_default(), self.trainer.width());
        // The limit is better known now than when they came.
        let kept = |rows: Vec<f32>| match &self.memory.limit {
            Some(limit) => limit.apply(&rows, width).into_owned(),
            None => rows,
        };
        let first = Vec::from_iter(first.into_iter().map(|it| (it.rows.map(kept), it.lr_factor)));
        let sample = Vec::from_iter(first.iter().flat_map(|(rows, _)| rows).flatten().copied());
        if sample.is_empty() {
            return Ok(());
        }
        self.trainer.restart(Matrix::new(&sample, width)?)?;

        let now = self.trainer.optimizer().settings.lr_factor;
        for (rows, lr_factor) in first {
            let rows = rows.unwrap_or_else(|| vec![f32::NAN; width]);
            self.trainer.optimizer_mut().settings.lr_factor = lr_factor;
            if !rows.is_empty() {
                self.trainer.step(Matrix::new(&rows, width)?)?;
            }
        }
        self.trainer.optimizer_mut().settings.lr_factor = now;
        Ok(())
    }

    /// Writes a checkpoint, from which it would go on bit for bit. Any first batches that it is still keeping
    /// go into that or, if they have over 2¹⁹ numbers, it starts again from them now.
    ///
    /// # Errors
    /// As [`Trainer::save`].
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if self.memory.gathered > 1 << 19 {
            self.start_again()?;
        }
        self.memory.best_fvu = self.health.best();
        let note = serde_json::to_string(&self.memory).expect("it has only numbers");
        self.trainer.save(path, &[(NOTE, &note)])
    }

    /// The rows that have been left out as outliers.
    pub fn dropped(&self) -> u64 {
        self.memory.limit.as_ref().map_or(0, |limit| limit.dropped)
    }

    /// The trainer, for its metrics and its model.
    pub fn trainer(&self) -> &Trainer {
        &self.trainer
    }

    /// The trainer, for its settings.
    pub fn trainer_mut(&mut self) -> &mut Trainer {
        &mut self.trainer
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:?})", self.trainer)
    }
}
