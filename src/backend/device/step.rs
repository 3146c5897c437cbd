//! The sequence of an optimizer's step on any device.

use std::ops::Range;

use super::table::TensorRecord;
use crate::{
    backend::{StepJob, View},
    plan::step::slot,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Marks the tensors that have no gradient. A step that has any runs it before its plan.
    Exclude,
    /// A partial norm of each chunk's gradient.
    Measure,
    /// Joins those, decides whether to skip, and moves the loss scale.
    Guard,
    /// Counts each tensor's update, and forms its rate.
    Prepare,
    /// Moves each chunk's moments, and takes two partial norms.
    LambMoments,
    /// Joins those into each tensor's trust ratio.
    LambTrust,
    /// Starts from the weights each active average that has not begun.
    BeginAverage,
    /// Leaves Muon's `U` as each chunk's direction.
    MuonMomentum,
    Update,
}

impl Stage {
    /// The workgroups for `count` chunks or tensors.
    pub fn workgroups(self, count: usize, threads: usize) -> usize {
        match self {
            Self::Guard => 1,
            Self::Exclude | Self::Prepare => count.div_ceil(threads),
            _ => count,
        }
    }

    /// For timings, and of its CUDA kernel.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exclude => "exclude",
            Self::Measure => "measure",
            Self::Guard => "guard",
            Self::Prepare => "prepare",
            Self::LambMoments => "lamb_moments",
            Self::LambTrust => "lamb_trust",
            Self::BeginAverage => "begin_average",
            Self::MuonMomentum => "muon_momentum",
            Self::Update => "update",
        }
    }
}

pub(crate) enum Launch {
    /// Over so many chunks or tensors.
    Run(Stage, usize),
    /// Copies these words of the tensors' records to the caller's memory.
    CopyNorms(Range<usize>, View),
}

/// What each step does, once its settings are at the head of the table. The update leaves out Muon's
/// tensors. Each of their [waves](super::muon) follows, between [`Stage::MuonMomentum`] and an update of its own.
pub(crate) fn plan(job: &StepJob<'_>, chunks: usize) -> Vec<Launch> {
    let (tensors, measures) = (job.tensors.len(), job.settings.guard.measures());
    let mut launches = Vec::from_iter(measures.then_some(Launch::Run(Stage::Measure, chunks)));
    launches.push(Launch::Run(Stage::Guard, if measures { chunks } else { 0 }));
    launches.push(Launch::Run(Stage::Prepare, tensors));
    if job.settings.has_lamb() {
        launches.push(Launch::Run(Stage::LambMoments, chunks));
        launches.push(Launch::Run(Stage::LambTrust, tensors));
        launches.extend(job.tensors.iter().enumerate().filter_map(|(index, tensor)| {
            Some(Launch::CopyNorms(TensorRecord::norms(index), tensor.norms.clone()?))
        }));
    }
    if job.tensors.iter().any(|tensor| tensor.arrays[slot::BEGUN].is_some()) {
        launches.push(Launch::Run(Stage::BeginAverage, chunks));
    }
    launches.push(Launch::Run(Stage::Update, chunks));
    launches
}
