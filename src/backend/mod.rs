//! The back ends, behind one trait. Everything above this module is written once for all of them.

mod any;
pub(crate) mod cpu;
#[cfg(feature = "cudarc")]
pub(crate) mod cuda;
mod device;
pub(crate) mod host;
mod matmul;
mod matrix_view;
mod memory;
mod op;
mod readback;
pub(crate) mod reference;
mod scratch;
mod search;
mod spares;
mod step;
mod train;
mod waiter;
pub(crate) mod wgpu;

use std::{fmt::Display, sync::Arc};

pub(crate) use self::wgpu::BindingCache;
use ::wgpu::{CommandEncoder, WasmNotSendSync};
pub(crate) use any::AnyBackend;
pub(crate) use device::search::FEW_ROWS;
pub(crate) use device::train::{
    MAX_WALK,
    batch_top::{MAX_BATCH_TOP_ROWS, pool_slots},
    most_ragged_picks,
};
pub(crate) use matmul::Multiply;
pub(crate) use matrix_view::MatrixView;
pub(crate) use memory::{Array, Buffer, Placement, View, find_overlap};
pub(crate) use op::{Columns, Convert, Copies, Fill, Gather, GatherPart, Op};
pub use readback::Readback;
pub(crate) use scratch::Scratch;
pub(crate) use search::{Atoms, Chosen, Results, Search, Searcher};
use spares::Spares;
pub(crate) use step::{Selection, StepJob, StepTensor, Stepper, Subset};
pub(crate) use train::{Layers, Learner, Pass, Picks, Tally, TrainOp, Unit};

use crate::{
    Result,
    hardware::{Counters, KernelTime, Limits},
    plan::step::Settings,
};

/// Where commands go: into the caller's encoder or, if there is none, straight to the back end.
pub(crate) type Target<'a> = Option<&'a mut CommandEncoder>;

/// Memory of 32-bit words, and kernels over it.
///
/// Calls take effect in the order they are made, recorded ones when their encoder is submitted.
/// Callers have validated all that they pass, and give only wgpu an encoder.
pub(crate) trait Backend: WasmNotSendSync {
    fn limits(&self) -> Limits;

    /// Whether its buffers take the host's memory.
    fn is_on_host(&self) -> bool {
        true
    }

    /// A buffer of zeros.
    fn allocate(&self, label: &str, len: usize, placement: Placement) -> Result<Buffer>;

    fn write(&self, to: &View, words: &[u32]) -> Result<()>;

    /// The views' words, end to end, once all earlier work is done.
    fn read(&self, from: &[View]) -> Result<Readback<Vec<u32>>>;

    fn run(&self, ops: &[Op], target: Target<'_>) -> Result<()>;

    /// Compiles the kernels that some operations will need.
    fn compile(&self, _: &[Op]) -> Result<()> {
        Ok(())
    }

    /// As `run`, for operations that will be run again, with a cache that is kept beside them.
    fn run_cached(&self, ops: &[Op], _: &mut BindingCache, target: Target<'_>) -> Result<()> {
        self.run(ops, target)
    }

    /// Each dictionary has one of its own.
    fn searcher(self: Arc<Self>) -> Box<dyn Searcher>;

    /// Submits what the caller's encoder holds, and leaves an empty encoder in its place.
    fn flush(&self, _encoder: &mut CommandEncoder) -> Result<()> {
        Ok(())
    }

    /// Times every kernel from now on, forgetting any earlier times.
    fn start_timing(&self) -> Result<()>;

    /// The times since then, or none if it was not timing.
    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>>;

    fn warm_up(&self) -> Result<()> {
        Ok(())
    }

    /// Why it has stopped screening on tensor cores, if it has.
    fn screen_fault(&self) -> Option<&str> {
        None
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }

    /// How many faults it has reported that may have left an earlier allocation invalid.
    fn faults(&self) -> u64 {
        0
    }
}

/// A back end with the kernels of optimizers and of the trainer.
pub(crate) trait Trains: Backend {
    /// Takes a step between two lists of operations, all in one submit.
    fn run_around(
        &self,
        [before, after]: [&[Op]; 2],
        (stepper, settings, subset): (&dyn Stepper, &Settings, &Subset<'_>),
        _: Target<'_>,
    ) -> Result<()> {
        self.run(before, None)?;
        stepper.step(settings, subset, None)?;
        self.run(after, None)
    }

    /// Does once whatever all steps over these tensors have in common.
    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>>;

    /// Each trainer has one of its own.
    fn learner(self: Arc<Self>) -> Box<dyn Learner>;
}

impl dyn Backend + '_ {
    /// The views' words, end to end, each batch being read when it is asked for.
    #[cfg(all(feature = "io", not(target_family = "wasm")))]
    pub fn read_in_batches(&self, from: &[View]) -> impl Iterator<Item = Result<Vec<u32>>> {
        const BATCH: usize = 1 << 20;
        let parts = |view: &'_ View| {
            Vec::from_iter(crate::memory::split(0..view.len, BATCH).map(|part| view.slice(part)))
        };
        let mut parts = from.iter().flat_map(parts).peekable();
        std::iter::from_fn(move || {
            let (mut batch, mut room) = (Vec::new(), BATCH);
            while let Some(part) = parts.next_if(|part| part.len <= room) {
                room -= part.len;
                batch.push(part);
            }
            (!batch.is_empty()).then(|| self.read(&batch)?.wait())
        })
    }

    /// Fails if the host has no room for buffers of `more` bytes beside the `held` that exist. A
    /// device needs no such check, since it refuses an allocation itself.
    pub fn require_room(&self, what: &dyn Display, held: u128, more: u128) -> Result<()> {
        if self.is_on_host() { crate::memory::require_room(what, held, more) } else { Ok(()) }
    }
}
