//! The schedule that a trainer follows if it was given one or is a run's, whichever front end takes its steps.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Decay, Error, Optimizer, Result, Schedule, validate::non_negative};

/// The key of a run's settings among a checkpoint's notes.
pub(crate) const RUN_NOTE: &str = "wgfuse.train";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Course {
    steps: u64,
    schedule: Decay,
    warm_up: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    floor: Option<f64>,
    /// Whether the caller had set the learning rate's factor, when the note was written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    taken_over: bool,
    /// The run's other settings, which are only carried along.
    #[serde(flatten)]
    others: Map<String, Value>,
    #[serde(skip)]
    pub taken: u64,
}

impl Course {
    pub fn new(Schedule { decay, steps, warm_up, floor }: Schedule) -> Result<Self> {
        non_negative("floor", floor)?;
        let (floor, others) = (Some(floor).filter(|&floor| floor > 0.0), Map::new());
        Ok(Self { steps, schedule: decay, warm_up, floor, taken_over: false, others, taken: 0 })
    }

    /// From a run's note, after so many steps.
    pub fn parse(note: &str, taken: u64, optimizer: &mut Optimizer) -> Option<Self> {
        let course = Self { taken, ..serde_json::from_str(note).ok()? };
        optimizer.settings.is_factor_callers = course.taken_over;
        Some(course)
    }

    pub fn note(&self, optimizer: &Optimizer) -> String {
        let (steps, taken_over) =
            (self.steps.max(self.taken), optimizer.settings.is_factor_callers);
        serde_json::json!(Self { steps, taken_over, ..self.clone() }).to_string()
    }

    fn factor(&self, step: u64) -> f64 {
        let schedule = Schedule::new(self.schedule, self.steps).warm_up(self.warm_up);
        schedule.floor(self.floor.unwrap_or(0.0)).factor(step)
    }

    pub fn set_steps(&mut self, steps: u64, optimizer: &mut Optimizer) -> Result<()> {
        let (taken, most) = (self.taken, u32::MAX.into());
        if !(taken..=most).contains(&steps) {
            let problem = format!("must be from the {taken} steps taken to {most}, not {steps}");
            return Err(Error::setting("steps", problem));
        }
        (self.steps, optimizer.settings.is_factor_callers) = (steps, false);
        Ok(())
    }

    /// Sets the rate of the next step, unless the caller does.
    pub fn begin_step(&self, optimizer: &mut Optimizer) -> Result<()> {
        let (settings, factor) = (&mut optimizer.settings, self.factor(self.taken));
        if settings.is_factor_callers {
            return Ok(());
        }
        if factor == 0.0 && self.taken >= self.steps {
            let problem = format!(
                "must be raised to go on, or the learning rate's factor be set: the run's schedule \
                 fell to 0 at step {}",
                self.steps
            );
            return Err(Error::setting("steps", problem));
        }
        settings.validate_with(factor).map(|()| settings.lr_factor = factor)
    }

    pub fn end_step(&mut self) {
        self.taken += 1;
    }
}
