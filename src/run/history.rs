//! `metrics.jsonl`: how a run's figures went.

use serde::{Deserialize, Serialize};

use crate::Metrics;

/// One line of `metrics.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// The steps taken.
    pub step: u64,
    /// The FVU of the last step's batch.
    pub fvu: Option<f32>,
    /// That batch's auxiliary loss, before its weight.
    pub auxiliary_loss: f32,
    /// The atoms that were dead.
    pub dead: usize,
    /// The steps that had been skipped.
    pub skipped: u64,
    /// The FVU of the validation rows, if it was measured then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation_fvu: Option<f64>,
}

#[derive(Default)]
pub(super) struct History {
    /// Lines that something else wrote.
    others: String,
    pub points: Vec<Point>,
}

/// Whether a step is one of `count` that are spread evenly up to the next power of ten. So a long run
/// takes few more than a short one, and they do not depend on where it will stop.
pub(super) fn is_marked(step: u64, count: u64) -> bool {
    step.is_multiple_of((10_u64.pow(step.max(1).ilog10() + 1) / count).max(1))
}

impl History {
    /// What a file says of the first so many steps.
    pub fn parse(text: &str, steps: u64) -> Self {
        let mut history = Self::default();
        for line in text.lines() {
            match serde_json::from_str::<Point>(line) {
                Ok(point) => history.points.extend((point.step <= steps).then_some(point)),
                Err(_) => history.others.extend([line, "\n"]),
            }
        }
        history
    }

    /// Takes the figures of each step in turn, of `steps` in all.
    pub fn record(
        &mut self,
        &Metrics { fvu, auxiliary_loss, dead, ref report, .. }: &Metrics,
        steps: u64,
    ) {
        let (step, skipped) = (report.applied + report.skipped, report.skipped);
        if step == steps || is_marked(step, 1000) {
            self.points.push(Point {
                step,
                fvu,
                auxiliary_loss,
                dead,
                skipped,
                validation_fvu: None,
            });
        }
    }

    pub fn set_validation(&mut self, step: u64, fvu: f64) {
        if let Some(point) = self.points.last_mut().filter(|point| point.step == step) {
            point.validation_fvu = Some(fvu);
        }
    }

    pub fn to_text(&self) -> String {
        let line = |point| serde_json::to_string(point).expect("it has only numbers") + "\n";
        self.others.clone() + &String::from_iter(self.points.iter().map(line))
    }
}
