//! The schedule that a trainer follows if it is a run's, whichever front end takes its steps.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Decay, Error, Optimizer, Result, Schedule};

/// The key of a run's settings among a checkpoint's notes.
pub(crate) const RUN_NOTE: &str = "wgfuse.train";

#[derive(Serialize, Deserialize)]
pub(super) struct Course {
    steps: u64,
    schedule: Decay,
    warm_up: u64,
    /// The run's other settings, which are only carried along.
    #[serde(flatten)]
    others: Map<String, Value>,
    #[serde(skip)]
    taken: u64,
    /// The factor that it last set. Once the optimizer has another, the caller has taken the rate over.
    #[serde(skip)]
    factor: Option<f64>,
}

impl Course {
    /// From a run's note, after so many steps.
    pub fn parse(note: &str, taken: u64) -> Option<Self> {
        let course = Self { taken, ..serde_json::from_str(note).ok()? };
        Some(Self { factor: Some(course.last_factor()), ..course })
    }

    pub fn note(&self) -> String {
        serde_json::json!(self).to_string()
    }

    fn factor(&self, step: u64) -> f64 {
        Schedule::new(self.schedule, self.steps).warm_up(self.warm_up).factor(step)
    }

    fn last_factor(&self) -> f64 {
        self.taken.checked_sub(1).map_or(1.0, |step| self.factor(step))
    }

    pub fn set_steps(&mut self, steps: u64, optimizer: &mut Optimizer) -> Result<()> {
        let (taken, most) = (self.taken, u32::MAX.into());
        if !(taken..=most).contains(&steps) {
            let problem = format!("must be from the {taken} steps taken to {most}, not {steps}");
            return Err(Error::setting("steps", problem));
        }
        self.steps = steps;
        self.set_factor(self.last_factor(), optimizer)
    }

    /// Sets the rate of the next step.
    pub fn begin_step(&mut self, optimizer: &mut Optimizer) -> Result<()> {
        self.factor.take_if(|factor| *factor != optimizer.settings.lr_factor);
        match self.factor.map(|_| self.factor(self.taken)) {
            None => Ok(()),
            Some(0.0) if self.taken >= self.steps => Err(Error::setting(
                "steps",
                format!(
                    "must be raised to go on, or the learning rate's factor be set: the run's \
                     schedule fell to 0 at step {}",
                    self.steps
                ),
            )),
            Some(factor) => self.set_factor(factor, optimizer),
        }
    }

    pub fn end_step(&mut self) {
        self.taken += 1;
    }

    fn set_factor(&mut self, factor: f64, optimizer: &mut Optimizer) -> Result<()> {
        optimizer.set_lr_factor(factor).map(|()| self.factor = Some(factor))
    }
}
