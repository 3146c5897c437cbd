//! Training on batches that come one at a time, with the care that a run takes over its files.

mod health;
mod outliers;

use std::{fmt, path::Path};

use health::Health;
use outliers::{Limit, Lookout};

use super::event::Warning;
use crate::{
    CheckpointFile, Engine, Error, Matrix, Result, Trainer, autoencoder::evaluation::is_sound,
};

/// The key of its limit on outliers among a checkpoint's notes.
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
    /// The batches so far, while it has yet to start again.
    first: Option<Vec<Early>>,
    /// The rows that those have for a sample.
    gathered: usize,
    limit: Option<Limit>,
    lookout: Lookout,
    health: Health,
}

/// One of the first batches, and the learning rate's factor that it had.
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
        let (first, lookout, health) = (is_new.then(Vec::new), Lookout::default(), Health::new());
        Ok(Self { trainer, first, gathered: 0, limit: None, lookout, health })
    }

    /// Resumes from any trainer's checkpoint.
    ///
    /// # Errors
    /// As [`Trainer::from_file`].
    pub fn from_file(engine: &Engine, file: &CheckpointFile) -> Result<Self> {
        let limit = file.note(NOTE).map(serde_json::from_str).transpose();
        let limit = limit
            .map_err(|cause| Error::Mismatch(format!("its note {NOTE:?} is damaged: {cause}")))?;
        Ok(Self { limit, ..Self::new(Trainer::from_file(engine, file)?)? })
    }

    /// Leaves out the rows whose norm is above this many times the median of the first 4,096.
    ///
    /// # Errors
    /// [`Error::Setting`] unless it is at least 1.
    pub fn drop_outliers(self, factor: f64) -> Result<Self> {
        Ok(Self { limit: Some(Limit::new(factor)?), ..self })
    }

    /// Takes a step, and gives any warnings. On a GPU, those and a divergence may come three steps late.
    ///
    /// # Errors
    /// [`Error::Diverged`], after taking the step, for as long as a [`Guard`](crate::Guard) with a patience
    /// of 100 steps says so of the batches; and as [`Trainer::step`].
    pub fn step(&mut self, batch: Matrix<'_>) -> Result<Vec<Warning>> {
        self.trainer.admit(batch.rows(), batch.width())?;
        let (values, width) = (batch.to_f32(), batch.width());
        let mut limit = self.limit.clone();
        let kept =
            limit.as_mut().map_or(values.as_ref().into(), |limit| limit.take(&values, width));
        let rows = Matrix::new(&kept, width)?;
        if rows.rows() > 0 {
            self.trainer.step(rows)?;
        }
        self.limit = limit;
        let mut warnings = Vec::from_iter(self.lookout.see(rows));
        let followed = self.health.follow(&self.trainer, rows.rows());

        if let Some(first) = &mut self.first {
            let own = is_sound(&kept).then(|| values.to_vec());
            self.gathered += if own.is_some() { batch.rows() } else { 0 };
            first.push(Early { rows: own, lr_factor: self.trainer.optimizer().settings.lr_factor });
            if self.gathered >= self.trainer.atoms().max(Self::SAMPLE) {
                self.start_again()?;
            }
        }
        warnings.extend(followed?);
        Ok(warnings)
    }

    fn start_again(&mut self) -> Result<()> {
        let (first, width) = (self.first.take().unwrap_or_default(), self.trainer.width());
        // The limit is better known now than when they came.
        let kept = |rows: Vec<f32>| match &self.limit {
            Some(limit) => limit.apply(&rows, width).into_owned(),
            None => rows,
        };
        let first = Vec::from_iter(first.into_iter().map(|it| (it.rows.map(kept), it.lr_factor)));
        let sample = Vec::from_iter(first.iter().flat_map(|(rows, _)| rows).flatten().copied());
        if sample.is_empty() {
            return Ok(());
        }
        self.trainer.restart(Matrix::new(&sample, width)?)?;
        self.health.start_again()?;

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

    /// Writes a checkpoint, from which it would go on bit for bit. If it is still keeping its first
    /// batches, it starts again now, from those that it has.
    ///
    /// # Errors
    /// As [`Trainer::save`].
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if self.first.as_ref().is_some_and(|first| !first.is_empty()) {
            self.start_again()?;
        }
        let limit = self.limit.as_ref().map(|limit| serde_json::json!(limit).to_string());
        self.trainer.save(path, limit.as_deref().map(|text| (NOTE, text)).as_slice())
    }

    /// The rows that have been left out as outliers.
    pub fn dropped(&self) -> u64 {
        self.limit.as_ref().map_or(0, |limit| limit.dropped)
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
