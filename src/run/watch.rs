//! Follows a run's metrics, a few steps behind so that a device is never left idle.

use std::collections::VecDeque;

use super::history::History;
use crate::{Error, Metrics, Readback, Result, Trainer};

/// An FVU that no run recovers from.
pub const HOPELESS: f32 = 1e6;

pub(super) struct Watch {
    /// The number of steps in the whole run.
    steps: u64,
    pub history: History,
    pending: VecDeque<Readback<Metrics>>,
    pub latest: Option<Metrics>,
    seen: u64,
    /// The latest steps that were all skipped or hopeless.
    pub bad_streak: u64,
}

impl Watch {
    pub fn new(steps: u64, history: History) -> Self {
        Self { steps, history, pending: VecDeque::new(), latest: None, seen: 0, bad_streak: 0 }
    }

    /// Asks for the metrics of the step just submitted.
    pub fn follow(&mut self, trainer: &Trainer) -> Result<()> {
        const IN_FLIGHT: usize = 3;
        self.pending.push_back(trainer.metrics());
        self.wait_for_all_but(IN_FLIGHT)?;
        self.require_streak_below(100)
    }

    pub fn catch_up(&mut self) -> Result<()> {
        self.wait_for_all_but(0)
    }

    /// Fails unless the run has ended in a state that is worth saving.
    pub fn finish(&mut self) -> Result<()> {
        self.catch_up()?;
        self.require_streak_below(self.seen.clamp(1, 10))
    }

    fn wait_for_all_but(&mut self, left: usize) -> Result<()> {
        for metrics in self.pending.drain(..self.pending.len().saturating_sub(left)) {
            let metrics = metrics.wait()?;
            let good =
                !metrics.report.last_skipped && metrics.fvu.is_some_and(|fvu| fvu < HOPELESS);
            self.bad_streak = if good { 0 } else { self.bad_streak + 1 };
            self.history.record(&metrics, self.steps);
            (self.seen, self.latest) = (self.seen + 1, Some(metrics));
        }
        Ok(())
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
