//! Timing on the host, where a kernel is a whole operation or step.

use std::sync::Arc;

use parking_lot::Mutex;
use web_time::Instant;

use crate::{
    Result,
    backend::{Op, Stepper, Subset, Target},
    hardware::{KernelTime, Totals},
    plan::step::Settings,
};

#[derive(Clone, Default)]
pub(crate) struct Timer(Arc<Mutex<Option<Totals>>>);

impl Timer {
    pub fn start(&self) {
        *self.0.lock() = Some(Totals::default());
    }

    pub fn stop(&self) -> Vec<KernelTime> {
        self.0.lock().take().unwrap_or_default().longest_first()
    }

    pub fn each(&self, ops: &[Op], run: impl Fn(&Op) -> Result<()>) -> Result<()> {
        ops.iter().try_for_each(|op| self.time(op.name(), || run(op)))
    }

    pub fn stepper(&self, steps: impl Stepper + 'static) -> Box<dyn Stepper> {
        Box::new(Timed { timer: self.clone(), steps })
    }

    pub fn time<T>(&self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = self.0.lock().is_some().then(Instant::now);
        let result = work()?;
        if let Some(time) = start.map(|start| start.elapsed())
            && let Some(totals) = &mut *self.0.lock()
        {
            totals.add(name, time);
        }
        Ok(result)
    }
}

struct Timed<S> {
    timer: Timer,
    steps: S,
}

impl<S: Stepper> Stepper for Timed<S> {
    fn step(&self, settings: &Settings, subset: &Subset<'_>, target: Target<'_>) -> Result<()> {
        self.timer.time("step", || self.steps.step(settings, subset, target))
    }
}
