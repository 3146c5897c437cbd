//! Threaded SIMD on the host.
//!
//! Kernels are written over 16 lanes whatever the hardware's width, and multiply and add
//! separately, so that their bits do not depend on the instruction set. Only a matrix product fuses
//! the two. Threads are those of the current rayon pool, unless the caller lends others.
//!
//! Everything that a `dispatch!` reaches is `#[inline(always)]`: only so is it compiled for the
//! instruction set that was chosen at run time.

mod active;
mod assignment;
mod average;
mod format;
mod formula;
mod gemm;
mod halves;
mod instruction_set;
mod lanes;
mod lines;
mod matmul;
mod muon;
mod normalise;
mod order;
mod parallel;
mod prepare;
mod product;
mod rules;
mod screen;
mod search;
mod single;
mod source;
mod state;
mod step;
mod task;
mod threads;
mod train;
mod update;

use std::{ops::Range, sync::Arc};

use fearless_simd::Level;
pub use instruction_set::InstructionSet;
use screen::{Dots, ScreenCache};
pub use threads::{Threads, with_threads};

use super::{
    Atoms, Backend, Buffer, Learner, Op, Pass, Placement, Readback, Search, Searcher, StepJob,
    Stepper, Target, Trains, View,
    host::{self, Codes, Found, HostBuffer, Kernels, Searches, Timer},
};
use crate::{
    Result,
    hardware::{KernelTime, Limits},
    plan::search::Workload,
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
        Self { level, dots: Dots::new(set, level), limits, timer: Timer::default() }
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

    fn run(&self, ops: &[Op], _: Target<'_>) -> Result<()> {
        let multiply = |op: &_| matmul::multiply(self.level, op);
        self.timer.each(ops, |op| host::run(op, &normalise::normalise, &multiply))
    }

    fn start_timing(&self) -> Result<()> {
        self.timer.start();
        Ok(())
    }

    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>> {
        Ok(Readback::ready(Ok(self.timer.stop())))
    }

    fn searcher(self: Arc<Self>) -> Box<dyn Searcher> {
        Searches::boxed(self)
    }
}

impl Trains for Cpu {
    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        Ok(self.timer.stepper(step::Steps::new(self.level, job)?))
    }

    fn learner(self: Arc<Self>) -> Box<dyn Learner> {
        Searches::boxed(self)
    }
}

impl Kernels for Cpu {
    type Cache = ScreenCache;

    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn threads(&self) -> usize {
        parallel::threads()
    }

    fn search(&self, cache: &ScreenCache, search: &Search<'_>) -> Result<Found> {
        search::search(self.level, self.dots, cache, search)
    }

    fn note_change(cache: &ScreenCache, atoms: &Atoms, changed: Range<usize>) {
        cache.note_change(atoms, changed);
    }

    fn screen_gain(atoms: &Atoms, work: &Workload) -> f32 {
        screen::gain(atoms, work)
    }

    fn codes(&self, cache: &ScreenCache, atoms: &Atoms) -> Result<Option<Arc<Codes>>> {
        cache.codes(self.level, atoms)
    }

    fn adopt(cache: &ScreenCache, codes: Codes) {
        cache.adopt(codes);
    }

    fn bytes(cache: &ScreenCache) -> u64 {
        cache.bytes()
    }

    fn centre(&self, pass: &Pass) -> Result<()> {
        train::centre(pass)
    }

    fn backward(&self, pass: &Pass) -> Result<()> {
        train::backward(self.level, pass)
    }

    fn normalise_decoder(&self, pass: &Pass) -> Result<()> {
        train::normalise_decoder(self.level, pass)
    }
}
