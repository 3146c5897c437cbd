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
    host::{self, HostBuffer},
};
use crate::{
    Result,
    plan::{
        Limits,
        tiles::{Tiling, Wishes, Workload},
    },
};

pub(crate) struct Reference {
    pub limits: Limits,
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
        ops.iter().try_for_each(|op| match op {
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
            Op::Settle(pass) => train::settle(pass),
            Op::Census { patience, tally } => host::census(patience, tally),
        })
    }

    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        let StepJob { tensors, order, guard, counts, .. } = job;
        Ok(Box::new(step::Steps { tensors, order, guard, counts }))
    }

    fn tiling(&self, work: &Workload, wishes: Wishes) -> Result<Tiling> {
        Tiling::for_host(work, wishes, &self.limits, 1)
    }
}
