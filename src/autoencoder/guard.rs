//! Telling from a run's FVU whether it has diverged.

/// An FVU that no run recovers from.
pub(crate) const HOPELESS: f64 = 1e6;

/// Whether a model of this FVU is both no better than the mean, and worse than one that is kept.
pub(crate) fn is_ruined(fvu: f64, kept: f64) -> bool {
    fvu > kept.max(1.0)
}

/// Follows a run's FVU, and says when it has diverged: when it has stayed above 1 for long, and, if it
/// was never below that, above twice its best.
///
/// ```
/// use wgfuse::{Guard, Verdict};
///
/// let mut guard = Guard::new(100);
/// assert_eq!(guard.judge(1, 0.3), Verdict::Good);
/// assert_eq!(guard.judge(1, 1.5), Verdict::Worse);
/// assert_eq!(guard.judge(99, 1.5), Verdict::Diverged);
/// ```
#[derive(Clone, Debug)]
pub struct Guard {
    patience: f64,
    best: f64,
    /// The latest steps that were all bad, each times how bad.
    strikes: f64,
}

/// What a [`Guard`] makes of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is within 15% of the best so far, and so one to go back to.
    Good,
    /// It is not, but the run may well recover.
    Worse,
    /// The run has diverged.
    Diverged,
}

impl Guard {
    /// It bears with a run for so many bad steps, or for down to a tenth of those if they are far worse.
    pub fn new(patience: u32) -> Self {
        Self { patience: patience.max(1).into(), best: f64::INFINITY, strikes: 0.0 }
    }

    /// Takes the FVU after so many more steps. One that is not finite is as bad as can be.
    pub fn judge(&mut self, steps: u32, fvu: f64) -> Verdict {
        const WORST: f64 = 10.0;
        let bar = if self.best <= 1.0 { 1.0 } else { HOPELESS.min(2.0 * self.best) };
        if fvu.is_finite() && !is_ruined(fvu, bar) {
            (self.best, self.strikes) = (self.best.min(fvu), 0.0);
            return if fvu <= 1.15 * self.best + 0.005 { Verdict::Good } else { Verdict::Worse };
        }
        let doublings = if fvu.is_finite() { libm::log2(fvu / bar) } else { WORST };
        self.strikes += f64::from(steps) * doublings.clamp(1.0, WORST);
        if self.strikes >= self.patience { Verdict::Diverged } else { Verdict::Worse }
    }

    /// The least FVU so far.
    pub fn best(&self) -> Option<f64> {
        Some(self.best).filter(|best| best.is_finite())
    }

    /// Notes that later figures cannot be compared with earlier ones, as after a change of s. Any that
    /// is below 1 is then good.
    pub fn forget_best(&mut self) {
        self.best = self.best.max(1.0);
    }
}
