//! Whether a stream's steps train anything, and whether they do harm.

use std::collections::VecDeque;

use crate::{
    Error, Guard, Metrics, Result, Trainer, Verdict,
    run::{Warning, watch::InFlight},
};

/// The bad steps that are borne with.
const PATIENCE: u32 = 100;

pub(super) struct Health {
    pending: InFlight,
    /// The rows in each of those steps.
    sizes: VecDeque<usize>,
    guard: Guard,
    batches: u64,
    skipped: u64,
    /// The number of skips at which it will next warn.
    next_warning: u64,
}

impl Health {
    /// For a run whose least FVU so far is this.
    pub fn new(best: Option<f64>) -> Self {
        let (pending, sizes, mut guard) =
            (InFlight::default(), VecDeque::new(), Guard::new(PATIENCE));
        if let Some(best) = best {
            guard.judge(0, best);
        }
        Self { pending, sizes, guard, batches: 0, skipped: 0, next_warning: 1 }
    }

    /// Takes note of a batch of so many rows, whose step has been submitted unless it had none.
    pub fn follow(&mut self, trainer: &Trainer, rows: usize) -> Result<Option<Warning>> {
        let mut outcome = Ok(());
        if rows == 0 {
            (self.batches, self.skipped) = (self.batches + 1, self.skipped + 1);
        } else {
            self.sizes.push_back(rows);
            for metrics in self.pending.follow(trainer)? {
                outcome = self.judge(&metrics);
            }
        }
        outcome?;
        let Self { batches, skipped: count, .. } = *self;
        Ok((count >= self.next_warning).then(|| {
            self.next_warning *= 10;
            Warning::Skipped { count, batches }
        }))
    }

    pub fn best(&self) -> Option<f64> {
        self.guard.best()
    }

    fn judge(&mut self, metrics: &Metrics) -> Result<()> {
        let rows = self.sizes.pop_front().unwrap_or(1) as f64;
        self.batches += 1;
        if !metrics.is_batch_sound {
            self.skipped += 1;
            return Ok(());
        }
        let fvu =
            metrics.fvu.filter(|_| !metrics.report.last_skipped).map_or(f64::INFINITY, f64::from);
        // A few rows lie nearer to their own mean than to the data's, which would count against them.
        match self.guard.judge(1, fvu * (rows - 1.0) / rows) {
            Verdict::Diverged => {
                Err(Error::Diverged(format!("the run has diverged, to an fvu of {fvu:.1e}")))
            }
            _ => Ok(()),
        }
    }
}
