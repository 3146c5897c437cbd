//! Follows a run's metrics, a few steps behind so that a device is never left idle.

use std::collections::VecDeque;

use wgfuse::{Metrics, Readback, Trainer};

use super::history::History;
use crate::output::{Failure, Outcome};

/// An FVU that no run recovers from.
pub const HOPELESS: f32 = 1e6;

pub struct Watch {
    /// Those of the whole run.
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
    pub fn follow(&mut self, trainer: &Trainer) -> Outcome {
        const IN_FLIGHT: usize = 3;
        self.pending.push_back(trainer.metrics());
        self.wait_for_all_but(IN_FLIGHT)?;
        self.require_streak_below(100)
    }

    pub fn catch_up(&mut self) -> Outcome {
        self.wait_for_all_but(0)
    }

    /// Fails unless the run has ended in a state that is worth saving.
    pub fn finish(&mut self) -> Outcome {
        self.catch_up()?;
        self.require_streak_below(self.seen.clamp(1, 10))
    }

    fn wait_for_all_but(&mut self, left: usize) -> Outcome {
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

    fn require_streak_below(&self, limit: u64) -> Outcome {
        if self.bad_streak < limit {
            return Ok(());
        }
        Err(Failure::Message(format!(
            "the last {} steps diverged or had no variance, and were not saved: try a lower --lr \
             or a larger --batch",
            self.bad_streak
        )))
    }
}
