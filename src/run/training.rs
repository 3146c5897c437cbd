//! A run's steps, its saves and its last figures.

use std::time::{Duration, Instant};

use super::{
    batches::Batches,
    data::Rows,
    evaluation::evaluate,
    event::{Event, Observer, Warning},
    folder::Folder,
    judge::{self, Judge},
    recipe::Recipe,
    validation::Validation,
    watch::Watch,
};
use crate::{Autoencoder, Error, Result, Trainer, autoencoder::guard::HOPELESS};

/// The longest wait after a save that was not made.
const RETRY: Duration = Duration::from_secs(10);

/// How a run ended.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The FVU over all the training rows.
    pub fvu: f64,
    /// The same over the validation rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_fvu: Option<f64>,
    /// The [median row's](crate::Evaluation::median_row_fvu), among the validation rows if there are any.
    pub median_row_fvu: Option<f64>,
    /// The mean number of atoms in a training row's code.
    pub mean_active: f64,
    /// The atoms that no training row uses.
    pub dead: usize,
    /// The number of atoms.
    pub atoms: usize,
    /// The most atoms in a code; under BatchTopK, the mean that was asked for.
    pub top: usize,
    /// The training rows that were used.
    pub rows: usize,
    /// The training rows that were left out as outliers.
    pub dropped: usize,
    /// The numbers in a row.
    pub width: usize,
    /// The steps in all, with those before a resumption.
    pub steps: u64,
    /// The steps that were skipped.
    pub skipped: u64,
    /// The mean time of a step in milliseconds, if any was taken now.
    pub step_ms: Option<f64>,
}

pub(super) struct Training<'a> {
    pub folder: Folder,
    pub recipe: Recipe,
    pub rows: &'a Rows<'a>,
    pub validation: Option<Validation<'a>>,
    pub trainer: Trainer,
    pub judge: Judge,
    pub watch: Watch,
    pub observer: Observer<'a>,
    /// Until it has, files that cannot be written end the run.
    pub has_saved: bool,
}

impl Training<'_> {
    /// Takes the steps from `first` on, saves, and scores the model.
    pub fn run(mut self, first: u64, save_every: Duration) -> Result<Summary> {
        let (rows, files, steps) = (self.rows.count(), self.rows.files(), self.recipe.steps);
        self.observer.tell(Event::Started {
            trainer: &self.trainer,
            rows,
            files,
            step: first,
            steps,
        });
        let time = self.take_steps(first, save_every)?;
        self.watch.finish()?;
        self.save()?;
        self.observer.check()?;
        self.conclude((steps > first).then(|| 1e3 * time.as_secs_f64() / (steps - first) as f64))
    }

    /// Goes on until the last step, or until the observer stops it. The time that it gives leaves out
    /// saves and validation.
    fn take_steps(&mut self, first: u64, save_every: Duration) -> Result<Duration> {
        let Recipe { steps, seed, blocks, batch, .. } = self.recipe;
        let mut batches = Batches::new(self.rows, seed, blocks, batch);
        let (mut started, mut saved, mut validation_fvu) = (Instant::now(), None, None);
        for step in first + 1..=steps {
            if self.observer.check().is_err() {
                break;
            }
            self.trainer.step(batches.get(step - 1)?)?;
            self.watch.follow(&self.trainer)?;

            let milestone = 10 * step / steps > 10 * (step - 1) / steps;
            let validation = self.validation.as_ref().filter(|_| Validation::is_due(step));
            // An early first save finds a full disk before hours are spent.
            let is_to_save = saved.is_none_or(|(at, gap): (Instant, _)| at.elapsed() >= gap);
            if milestone || validation.is_some() || is_to_save {
                self.watch.catch_up()?;
            }
            let paused = Instant::now();
            if let Some(validation) = validation.filter(|_| self.watch.bad_streak == 0) {
                judge::require_finite(&self.trainer)?;
                let fvu = *validation_fvu.insert(validation.sample_fvu(&self.trainer)?);
                self.watch.history.set_validation(step, fvu);
            }
            if is_to_save && self.watch.bad_streak == 0 {
                let gap = if self.try_to_save()? { save_every } else { save_every.min(RETRY) };
                saved = Some((Instant::now(), gap));
            }
            started += paused.elapsed();

            let rows_per_second =
                ((step - first) * batches.rows) as f64 / started.elapsed().as_secs_f64();
            let metrics = self.watch.latest.as_ref();
            self.observer.tell(Event::Stepped {
                step,
                milestone,
                metrics,
                validation_fvu,
                rows_per_second,
            });
        }
        Ok(started.elapsed())
    }

    /// Saves if the weights are fit and the files can be written just now, and says whether it did.
    fn try_to_save(&mut self) -> Result<bool> {
        judge::require_finite(&self.trainer)?;
        match self.save() {
            Err(error) if self.has_saved || matches!(error, Error::Diverged(_)) => {
                self.observer.warn(Some(Warning::NotSaved(error)));
                Ok(false)
            }
            saved => saved.map(|()| true),
        }
    }

    fn save(&mut self) -> Result<()> {
        let fvu = self.judge.judge(&self.trainer, self.folder.path())?;
        self.folder.save(&self.trainer)?;
        self.judge.keep(fvu);
        self.observer.tell(Event::Saved { trainer: &self.trainer, patch: self.rows.patch() });
        self.folder.save_history(&self.watch.history)?;
        self.observer.tell(Event::Recorded(&self.watch.history.points));
        self.has_saved = true;
        Ok(())
    }

    /// Scores the saved model on all of the data.
    fn conclude(self, step_ms: Option<f64>) -> Result<Summary> {
        let Self { folder, rows, validation, trainer, judge, mut watch, mut observer, .. } = self;
        let (engine, report) =
            (&trainer.params().engine().clone(), trainer.metrics().wait()?.report);
        let top = trainer.top();
        // The model takes the trainer's place in memory.
        drop(trainer);
        engine.wait()?;
        let model = &Autoencoder::open(folder.path())?;
        let trained = evaluate(engine, model, rows, &judge.sample.medians, &mut observer)?;
        let (fvu, steps) = (trained.fvu.unwrap_or(f64::NAN), self.recipe.steps);
        if fvu.is_nan() || fvu > HOPELESS {
            return Err(Error::Diverged(format!("the run diverged, to an fvu of {fvu:.1e}")));
        }
        observer
            .warn((fvu >= 1.0 && report.applied >= 100).then_some(Warning::NoBetterThanTheMean));

        let mut held_out = None;
        if let Some(Validation { rows, sample }) = &validation {
            let fvu =
                held_out.insert(evaluate(engine, model, rows, &sample.medians, &mut observer)?).fvu;
            watch.history.set_validation(steps, fvu.unwrap_or(f64::NAN));
            folder.save_history(&watch.history)?;
            observer.tell(Event::Recorded(&watch.history.points));
        }
        Ok(Summary {
            fvu,
            validation_fvu: held_out.as_ref().and_then(|evaluation| evaluation.fvu),
            median_row_fvu: held_out.as_ref().unwrap_or(&trained).median_row_fvu,
            dead: trained.dead,
            atoms: model.atoms(),
            top,
            mean_active: trained.mean_active,
            rows: rows.count(),
            dropped: rows.dropped(),
            width: rows.width(),
            steps,
            skipped: report.skipped,
            step_ms,
        })
    }
}
