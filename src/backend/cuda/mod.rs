//! CUDA kernels through cudarc, on the same plans as wgpu's.
//!
//! Structs named `…Args` repeat those of `shaders/cuda`, with each pointer as a `u64`.

mod buffer;
mod download;
mod driver;
mod memory;
mod pinned;
mod search;
mod step;
mod train;
mod upload;

use std::{sync::Arc, time::Duration};

pub(crate) use buffer::CudaBuffer;
use cudarc::driver::CudaStream;
use driver::Driver;
pub(crate) use driver::{open, rates};
use parking_lot::Mutex;

use super::{
    Backend, Buffer, Op, Placement, Readback, Scratch, StepJob, Stepper, Target, View,
    device::{self, search::ListStage, train::Stage},
};
use crate::{
    Error, Result,
    hardware::{Counters, KernelTime, Limits, Profile, Totals},
    search::tiles::{Request, Tiling, Workload},
};

pub(crate) struct Cuda {
    driver: Driver,
    /// Made by the first large write.
    uploads: Mutex<Option<upload::Uploads>>,
    downloads: Arc<download::Downloads>,
    limits: Limits,
    /// Held while a list of operations is queued, so that two threads' lists never mix.
    scratch: Mutex<Scratch>,
}

impl Cuda {
    /// A pointer reaches any distance, so nothing is cut into pieces.
    pub const LIMITS: Limits =
        Limits { binding: usize::MAX >> 16 << 2, alignment: 64, workgroups: 1 << 20 };

    pub fn new(stream: Arc<CudaStream>, limits: Limits) -> Result<Self> {
        let (driver, (uploads, scratch)) = (Driver::new(stream)?, Default::default());
        let downloads = Arc::new(download::Downloads::new(&driver.stream)?);
        Ok(Self { driver, uploads, downloads, limits, scratch })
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
            Op::NormaliseDecoder(pass) => {
                train::launch(driver, device::train::normalise_decoder(self, scratch, pass)?)
            }
            &Op::CountDead { patience, tally, subset } => {
                let arrays = [patience, tally, subset];
                train::launch(driver, device::train::count_dead(self, scratch, arrays)?)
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

    fn tiling(&self, work: &Workload, request: Request) -> Result<Tiling> {
        Tiling::for_device(work, request, &self.limits, Profile::Hardware)
    }

    fn start_timing(&self) -> Result<()> {
        self.driver.start_timing();
        Ok(())
    }

    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>> {
        let launches = self.driver.stop_timing();
        Ok(self.download(&[])?.map(move |_| {
            let mut totals = Totals::default();
            for (name, [before, after]) in launches {
                let seconds = before.elapsed_ms(&after).map_err(driver::fault)? / 1e3;
                totals.add(name, Duration::try_from_secs_f32(seconds).unwrap_or_default());
            }
            Ok(totals.longest_first())
        }))
    }

    fn warm_up(&self) -> Result<()> {
        let kernels = [
            &memory::KERNELS[..],
            &search::KERNELS,
            &step::KERNELS,
            &ListStage::ALL.map(ListStage::name),
            &Stage::ALL.map(Stage::name),
        ];
        kernels.concat().into_iter().try_for_each(|name| self.driver.function(name).map(drop))
    }

    fn counters(&self) -> Counters {
        *self.driver.counters.lock()
    }
}
