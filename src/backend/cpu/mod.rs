//! Threaded SIMD on the host.
//!
//! Kernels are written over 16 lanes whatever the hardware's width, and multiply and add
//! separately, so that their bits do not depend on the instruction set. Threads are those of the
//! current rayon pool.
//!
//! Everything that a `dispatch!` reaches is `#[inline(always)]`: only so is it compiled for the
//! instruction set that was chosen at run time.

mod instruction_set;
mod lanes;
mod normalise;
mod parallel;
mod prepare;
mod product;
mod rules;
mod screen;
mod search;
mod source;
mod state;
mod step;
mod task;
mod train;
mod update;

use std::sync::Arc;

use fearless_simd::Level;
pub use instruction_set::InstructionSet;
use screen::Dots;
pub(crate) use screen::ScreenCache;

use super::{
    Backend, Buffer, Op, Placement, Readback, StepJob, Stepper, Target, View,
    host::{self, HostBuffer, Timer},
};
use crate::{
    Result,
    hardware::{KernelTime, Limits},
    search::tiles::{Request, Tiling, Workload},
};

pub(crate) struct Cpu {
    level: Level,
    dots: Dots,
    limits: Limits,
    timer: Timer,
}

impl Cpu {
    /// Takes one of [`InstructionSet::levels`].
    pub fn new(set: InstructionSet, level: Level, limits: Limits) -> Self {
        Self { level, dots: Dots::new(set), limits, timer: Timer::default() }
    }
}

impl Backend for Cpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, _label: &str, len: usize, placement: Placement) -> Result<Buffer> {
        HostBuffer::allocate(len, placement).map(Buffer::Host)
    }

    fn write(&self, to: &View, words: &[u32]) -> Result<()> {
        host::write(to, words)
    }

    fn read(&self, from: &[View]) -> Result<Readback<Vec<u32>>> {
        Ok(Readback::ready(host::read(from)))
    }

    fn run(&self, ops: &[Op<'_>], _: Target<'_>) -> Result<()> {
        self.timer.each(ops, |op| match op {
            Op::Copy { from, to } => host::copy(from, to),
            Op::Convert(op) => host::convert(op),
            Op::Gather(gather) => host::gather(gather),
            Op::Normalise { from, to, width } => {
                host::map_vectors([from, to], *width, |all| normalise::normalise(all, *width))
            }
            Op::Refresh { atoms, changed } => screen::refresh(self.level, atoms, changed.clone()),
            Op::Search(op) => search::search(self.level, self.dots, op),
            Op::Centre(pass) => train::centre(pass),
            Op::Backward(pass) => train::backward(self.level, pass),
            Op::NormaliseDecoder(pass) => train::normalise_decoder(self.level, pass),
            Op::CountDead { patience, tally, .. } => host::count_dead(patience, tally),
        })
    }

    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        Ok(self.timer.stepper(step::Steps::new(self.level, job)))
    }

    fn start_timing(&self) -> Result<()> {
        self.timer.start();
        Ok(())
    }

    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>> {
        Ok(Readback::ready(Ok(self.timer.stop())))
    }

    fn tiling(&self, work: &Workload, request: Request) -> Result<Tiling> {
        Tiling::for_host(work, request, &self.limits, rayon::current_num_threads())
    }
}
