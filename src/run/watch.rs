//! Follows a run's metrics, a few steps behind so that a device is never left idle.

use std::collections::VecDeque;

use super::history::History;
use crate::{Error, Metrics, Readback, Result, Trainer, autoencoder::guard::HOPELESS};

/// The metrics of the latest steps, which may not have run yet.
#[derive(Default)]
pub(super) struct InFlight(VecDeque<Readback<Metrics>>);

impl InFlight {
    /// Asks for those of the step just submitted. It gives the earliest that are ready, and waits for
    /// all but a few.
    pub fn follow(&mut self, trainer: &Trainer) -> Result<Vec<Metrics>> {
        const MOST: usize = 3;
        self.0.push_back(trainer.metrics());
        let mut ready = self.wait_for_all_but(MOST)?;
        while let Some(metrics) = self.0.front_mut().and_then(Readback::try_take) {
            self.0.pop_front();
            ready.push(metrics?);
        }
        Ok(ready)
    }

    pub fn wait_for_all_but(&mut self, left: usize) -> Result<Vec<Metrics>> {
        self.0.drain(..self.0.len().saturating_sub(left)).map(Readback::wait).collect()
    }
}

pub(super) struct Watch {
    /// The number of steps in the whole run.
    steps: u64,
    pub history: History,
    pending: InFlight,
    pub latest: Option<Metrics>,
    seen: u64,
    /// The latest steps that were all skipped or hopeless.
    pub bad_streak: u64,
}

impl Watch {
    pub fn new(steps: u64, history: History) -> Self {
        Self { steps, history, pending: InFlight::default(), latest: None, seen: 0, bad_streak: 0 }
    }

    /// Asks for the metrics of the step just submitted.
    pub fn follow(&mut self, trainer: &Trainer) -> Result<()> {
        self.pending.follow(trainer)?.into_iter().for_each(|metrics| self.note(metrics));
        self.require_streak_below(100)
    }

    pub fn catch_up(&mut self) -> Result<()> {
        self.pending.wait_for_all_but(0)?.into_iter().for_each(|metrics| self.note(metrics));
        Ok(())
    }

    /// Fails unless the run has ended in a state that is worth saving.
    pub fn finish(&mut self) -> Result<()> {
        self.catch_up()?;
        self.require_streak_below(self.seen.clamp(1, 10))
    }

    fn note(&mut self, metrics: Metrics) {
        let good = !metrics.report.last_skipped
            && metrics.fvu.is_some_and(|fvu| f64::from(fvu) < HOPELESS);
        self.bad_streak = if good { 0 } else { self.bad_streak + 1 };
        self.history.record(&metrics, self.steps);
        (self.seen, self.latest) = (self.seen + 1, Some(metrics));
    }

    fn require_streak_below(&self, limit: u64) -> Result<()> {
        if self.bad_streak < limit {
            return Ok(());
        }
        Err(Error::Diverged(format!(
            "the last {} steps diverged, or had batches too small for any variance, and were not \
             saved",
            self.bad_streak
        )))
    }
}
