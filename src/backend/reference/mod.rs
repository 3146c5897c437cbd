//! The back end that defines the right answer: scalar f32, written to be read.
//!
//! Its order of operations is normative. It shares no arithmetic with the other back ends.

mod normalise;
mod rules;
mod search;
mod step;
mod train;

use std::sync::Arc;

use super::{
    Backend, Buffer, Op, Placement, Readback, StepJob, Stepper, Target, View,
    host::{self, HostBuffer, Timer},
};
use crate::{
    Result,
    hardware::{KernelTime, Limits},
    search::tiles::{Request, Tiling, Workload},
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

    fn run(&self, ops: &[Op<'_>], _: Target<'_>) -> Result<()> {
        self.timer.each(ops, |op| match op {
            Op::Copy { from, to } => host::copy(from, to),
            Op::Convert(op) => host::convert(op),
            Op::Gather(gather) => host::gather(gather),
            Op::Normalise { from, to, width } => host::map_vectors([from, to], *width, |vectors| {
                vectors.chunks_mut(*width).for_each(normalise::normalise);
            }),
            Op::Refresh { .. } => Ok(()),
            Op::Search(op) => search::search(op),
            Op::Centre(pass) => train::centre(pass),
            Op::Backward(pass) => train::backward(pass),
            Op::NormaliseDecoder(pass) => train::normalise_decoder(pass),
            Op::CountDead { patience, tally, .. } => host::count_dead(patience, tally),
        })
    }

    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        let StepJob { tensors, order, guard, counts, .. } = job;
        Ok(self.timer.stepper(step::Steps { tensors, order, guard, counts }))
    }

    fn start_timing(&self) -> Result<()> {
        self.timer.start();
        Ok(())
    }

    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>> {
        Ok(Readback::ready(Ok(self.timer.stop())))
    }

    fn tiling(&self, work: &Workload, request: Request) -> Result<Tiling> {
        Tiling::for_host(work, request, &self.limits, 1)
    }
}
