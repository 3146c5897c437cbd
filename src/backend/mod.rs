//! The back ends, behind one trait. Everything above this module is written once for all of them.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod device;
pub(crate) mod host;
mod memory;
mod op;
mod readback;
pub(crate) mod reference;
mod scratch;
mod step;
mod train;
pub(crate) mod wgpu;

use std::sync::Arc;

use ::wgpu::{CommandEncoder, WasmNotSendSync};
pub(crate) use memory::{Array, Buffer, Placement, View, find_overlap};
pub(crate) use op::{Atoms, Convert, Gather, Op, Results, Search};
pub use readback::Readback;
pub(crate) use scratch::Scratch;
pub(crate) use step::{StepJob, StepTensor, Stepper};
pub(crate) use train::{Layers, Pass, Picks, Tally};

use crate::{
    Result,
    plan::{
        Limits,
        tiles::{Tiling, Wishes, Workload},
    },
};

/// Where commands go: into the caller's encoder or, if there is none, straight to the back end.
pub(crate) type Target<'a> = Option<&'a mut CommandEncoder>;

/// Memory of 32-bit words, and kernels over it.
///
/// Calls take effect in the order they are made, recorded ones when their encoder is submitted.
/// Callers have validated all that they pass, and give only wgpu an encoder.
pub(crate) trait Backend: WasmNotSendSync {
    fn limits(&self) -> Limits;

    /// A buffer of zeros.
    fn allocate(&self, label: &str, len: usize, placement: Placement) -> Result<Buffer>;

    fn write(&self, to: &View, words: &[u32]) -> Result<()>;

    /// The views' words, end to end, once all earlier work is done.
    fn read(&self, from: &[View]) -> Result<Readback<Vec<u32>>>;

    fn run(&self, ops: &[Op<'_>], target: Target<'_>) -> Result<()>;

    /// Does once whatever all steps over these tensors have in common.
    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>>;

    fn tiling(&self, work: &Workload, wishes: Wishes) -> Result<Tiling>;

    fn warm_up(&self) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }

    /// How many faults it has reported that may have left an earlier allocation invalid.
    fn faults(&self) -> u64 {
        0
    }
}

/// What an engine has asked of its device so far. All are 0 on the host's back ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests for a pipeline that had already been compiled.
    pub pipeline_hits: u64,
    /// Requests for a pipeline that compiled it.
    pub pipeline_misses: u64,
    /// Dispatches recorded.
    pub dispatches: u64,
    /// Those of the dispatches that wrote an optimizer's weights: one a segment.
    pub update_dispatches: u64,
    /// Submissions to the queue.
    pub submits: u64,
    /// Bind groups created.
    pub bind_groups: u64,
    /// Bytes of the buffers created, including those since freed.
    pub buffer_bytes: u64,
}
