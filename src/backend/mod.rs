//! The back ends, behind one trait. Everything above this module is written once for all of them.

pub(crate) mod cpu;
#[cfg(feature = "cudarc")]
pub(crate) mod cuda;
mod device;
pub(crate) mod host;
mod memory;
mod op;
mod readback;
pub(crate) mod reference;
mod scratch;
mod spares;
mod step;
mod train;
mod waiter;
pub(crate) mod wgpu;

use std::sync::Arc;

use ::wgpu::{CommandEncoder, WasmNotSendSync};
pub(crate) use memory::{Array, Buffer, Placement, View, find_overlap};
pub(crate) use op::{Atoms, Convert, Gather, Op, Results, Search};
pub use readback::Readback;
pub(crate) use scratch::Scratch;
use spares::Spares;
pub(crate) use step::{StepJob, StepTensor, Stepper};
pub(crate) use train::{Layers, Pass, Picks, Tally};

pub(crate) use self::wgpu::BindingCache;

use crate::{
    Result,
    hardware::{Counters, KernelTime, Limits},
    search::tiles::{Request, Tiling, Workload},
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

    /// As `run`, for work that will come again. `cache` keeps what can serve then, but nothing that
    /// would keep the `passing` memory alive.
    fn run_cached(
        &self,
        ops: &[Op<'_>],
        _cache: &mut BindingCache,
        _passing: &[View],
        target: Target<'_>,
    ) -> Result<()> {
        self.run(ops, target)
    }

    /// `run_cached` and then `read`, with no submit of the read's own.
    fn run_and_read(
        &self,
        ops: &[Op<'_>],
        _cache: &mut BindingCache,
        from: &[View],
    ) -> Result<Readback<Vec<u32>>> {
        self.run(ops, None).and_then(|()| self.read(from))
    }

    /// Does once whatever all steps over these tensors have in common.
    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>>;

    fn tiling(&self, work: &Workload, request: Request) -> Result<Tiling>;

    /// Times every kernel from now on, forgetting any earlier times.
    fn start_timing(&self) -> Result<()>;

    /// The times since then, or none if it was not timing.
    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>>;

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
