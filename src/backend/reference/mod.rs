//! The back end that defines the right answer: scalar f32, written to be read.
//!
//! Its order of operations is normative. It shares no arithmetic with the other back ends.

mod matmul;
mod normalise;
mod rules;
mod search;
mod step;
mod train;

use std::sync::Arc;

use super::{
    Backend, Buffer, Learner, Op, Pass, Placement, Readback, Search, Searcher, StepJob, Stepper,
    Target, Trains, View,
    host::{self, HostBuffer, Kernels, Searches, Timer},
};
use crate::{
    Result,
    hardware::{KernelTime, Limits},
};

pub(crate) struct Reference {
    pub limits: Limits,
    pub timer: Timer,
}

impl Backend for Reference {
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
        let normalise =
            |rows: &mut [f32], width| rows.chunks_mut(width).for_each(normalise::normalise);
        self.timer.each(ops, |op| host::run(op, &normalise, &matmul::multiply))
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

impl Trains for Reference {
    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        let StepJob { tensors, order, guard, counts, .. } = job;
        Ok(self.timer.stepper(step::Steps { tensors, order, guard, counts }))
    }

    fn learner(self: Arc<Self>) -> Box<dyn Learner> {
        Searches::boxed(self)
    }
}

impl Kernels for Reference {
    type Cache = ();

    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn threads(&self) -> usize {
        1
    }

    fn search(&self, (): &(), search: &Search<'_>) -> Result<host::Found> {
        search::search(search)
    }

    fn centre(&self, pass: &Pass) -> Result<()> {
        train::centre(pass)
    }

    fn backward(&self, pass: &Pass) -> Result<()> {
        train::backward(pass)
    }

    fn normalise_decoder(&self, pass: &Pass) -> Result<()> {
        train::normalise_decoder(pass)
    }
}
