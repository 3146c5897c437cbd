//! CUDA kernels through cudarc, on the same plans as wgpu's.
//!
//! Structs named `…Args` repeat those of `shaders/cuda`, with each pointer as a `u64`.

mod buffer;
mod driver;
mod memory;
mod search;
mod step;
mod train;
mod transfer;

use std::sync::Arc;

pub(crate) use buffer::CudaBuffer;
use cudarc::driver::CudaStream;
use driver::Driver;
pub(crate) use driver::open;
use parking_lot::Mutex;

use super::{
    Backend, Buffer, Counters, Op, Placement, Readback, Scratch, StepJob, Stepper, Target, View,
    device::{self, train::Stage},
};
use crate::{
    Error, Result,
    plan::{
        Limits,
        tiles::{Tiling, Wishes, Workload},
    },
};

pub(crate) struct Cuda {
    driver: Driver,
    /// For copies to the host, which then need not wait for later work.
    downloads: Arc<CudaStream>,
    limits: Limits,
    /// Held while a list of operations is queued, so that two threads' lists never mix.
    scratch: Mutex<Scratch>,
}

impl Cuda {
    /// A pointer reaches any distance, so nothing is cut into pieces.
    pub const LIMITS: Limits =
        Limits { binding: usize::MAX >> 16 << 2, alignment: 64, workgroups: 1 << 20 };

    pub fn new(stream: Arc<CudaStream>, limits: Limits) -> Result<Self> {
        let downloads = stream.context().new_stream().map_err(driver::fault)?;
        Ok(Self { driver: Driver::new(stream)?, downloads, limits, scratch: Mutex::default() })
    }

    fn execute(&self, op: &Op<'_>, scratch: &mut Scratch) -> Result<()> {
        let driver = &self.driver;
        match op {
            Op::Copy { from, to } => {
                from.zip(to, usize::MAX).try_for_each(|[from, to]| driver.copy(&from, &to))
            }
            Op::Convert(op) => memory::convert(driver, op),
            Op::Gather(op) => memory::gather(self, op),
            Op::Normalise { from, to, width } => memory::normalise(driver, from, to, *width),
            Op::Refresh { .. } => Ok(()),
            Op::Search(op) => search::launch(driver, device::search::plan(self, scratch, op)?),
            Op::Centre(pass) => train::launch(driver, device::train::centre(self, scratch, pass)?),
            Op::Backward(pass) => {
                train::launch(driver, device::train::backward(self, scratch, pass)?)
            }
            Op::Settle(pass) => train::launch(driver, device::train::settle(self, scratch, pass)?),
            Op::Census { patience, tally } => {
                train::launch(driver, device::train::census(patience, tally))
            }
        }
    }
}

impl Backend for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, _label: &str, len: usize, placement: Placement) -> Result<Buffer> {
        if placement.huge_pages {
            return Err(Error::Unsupported("huge pages are for the host's back ends".into()));
        }
        self.driver.allocate(len).map(Buffer::Cuda)
    }

    fn write(&self, to: &View, words: &[u32]) -> Result<()> {
        self.upload(to, words)
    }

    fn read(&self, from: &[View]) -> Result<Readback<Vec<u32>>> {
        self.download(from)
    }

    fn run(&self, ops: &[Op<'_>], _: Target<'_>) -> Result<()> {
        let mut scratch = self.scratch.lock();
        ops.iter().try_for_each(|op| self.execute(op, &mut scratch))
    }

    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        Ok(Box::new(step::Steps::new(self, job)?))
    }

    fn tiling(&self, work: &Workload, wishes: Wishes) -> Result<Tiling> {
        /// Scores in one launch: several waves of blocks on the largest cards.
        const SCORES: usize = 1 << 24;
        Tiling::for_device(work, wishes, &self.limits, SCORES)
    }

    fn warm_up(&self) -> Result<()> {
        let kernels =
            [&memory::KERNELS[..], &search::KERNELS, &step::KERNELS, &Stage::ALL.map(train::name)];
        kernels.concat().into_iter().try_for_each(|name| self.driver.function(name).map(drop))
    }

    fn counters(&self) -> Counters {
        *self.driver.counters.lock()
    }
}
