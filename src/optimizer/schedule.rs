use std::{f64::consts::PI, str::FromStr};

use crate::{Error, Result};

/// A learning-rate factor for each step, to pass to
/// [`Optimizer::set_lr_factor`](crate::Optimizer::set_lr_factor).
///
/// ```
/// let schedule = wgfuse::Schedule::cosine(1100).warm_up(100).floor(0.1);
/// assert_eq!(schedule.factor(0), 0.01);
/// assert_eq!(schedule.factor(100), 1.0);
/// assert_eq!(schedule.factor(600), 0.55);
/// assert_eq!(schedule.factor(5000), 0.1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    pub(crate) decay: Decay,
    pub(crate) steps: u64,
    pub(crate) warm_up: u64,
    pub(crate) floor: f64,
}

/// How a learning rate falls to a run's last step. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Decay {
    /// Not at all.
    Constant,
    /// In a straight line.
    Linear,
    /// Along half a cosine.
    Cosine,
}

impl FromStr for Decay {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "constant" => Ok(Self::Constant),
            "linear" => Ok(Self::Linear),
            "cosine" => Ok(Self::Cosine),
            _ => Err(Error::setting(
                "schedule",
                format!("must be constant, linear or cosine, not {name:?}"),
            )),
        }
    }
}

impl Schedule {
    /// Falls from 1 in this way, to reach the floor at step `steps`.
    pub fn new(decay: Decay, steps: u64) -> Self {
        Self { decay, steps, warm_up: 0, floor: 0.0 }
    }

    /// Stays at 1.
    pub fn constant() -> Self {
        Self::new(Decay::Constant, 0)
    }

    /// Falls in a straight line from 1, to reach the floor at step `steps`.
    pub fn linear(steps: u64) -> Self {
        Self::new(Decay::Linear, steps)
    }

    /// Falls along half a cosine from 1, to reach the floor at step `steps`.
    pub fn cosine(steps: u64) -> Self {
        Self::new(Decay::Cosine, steps)
    }

    /// Spends the first `steps` steps rising evenly from `1/steps` to 1.
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// Falls to `factor` instead of 0. A constant schedule never falls.
    pub fn floor(self, factor: f64) -> Self {
        Self { floor: factor, ..self }
    }

    /// The factor for `step`, counted from 0.
    pub fn factor(&self, step: u64) -> f64 {
        if step < self.warm_up {
            return (step + 1) as f64 / self.warm_up as f64;
        }
        let progress = || (step - self.warm_up) as f64 / (self.steps - self.warm_up) as f64;
        let left = match self.decay {
            Decay::Constant => return 1.0,
            _ if step >= self.steps => 0.0,
            Decay::Linear => 1.0 - progress(),
            Decay::Cosine => 0.5 * (1.0 + libm::cos(PI * progress())),
        };
        self.floor + (1.0 - self.floor) * left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_rise_fall_and_rest() {
        let factors =
            |schedule: Schedule| [0, 1, 2, 3, 4, 5, 6, 7].map(|step| schedule.factor(step));
        assert_eq!(factors(Schedule::constant().floor(0.1)), [1.0; 8]);
        assert_eq!(factors(Schedule::constant().warm_up(2)), [0.5, 1., 1., 1., 1., 1., 1., 1.]);
        assert_eq!(factors(Schedule::linear(6).warm_up(2)), [0.5, 1., 1., 0.75, 0.5, 0.25, 0., 0.]);
        assert_eq!(factors(Schedule::cosine(2).floor(0.5))[..3], [1.0, 0.75, 0.5]);
        assert_eq!(factors(Schedule::cosine(1).warm_up(2))[..3], [0.5, 1.0, 0.0]);
    }
}
