//! CUDA kernels through cudarc, on the same plans as wgpu's.
//!
//! Each kernel takes one struct, with a `u64` for each pointer. `header.rs` declares those in CUDA.

mod buffer;
mod download;
mod driver;
mod estimate;
#[cfg(test)]
mod header;
mod known_answer;
mod matmul;
mod memory;
mod muon;
mod pinned;
mod search;
mod step;
mod train;
mod upload;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub(crate) use buffer::CudaBuffer;
use cudarc::driver::CudaStream;
use driver::Driver;
pub(crate) use driver::{has_card, open, rates};
use parking_lot::Mutex;

use super::{
    Backend, Buffer, Learner, Op, Placement, Readback, Scratch, Searcher, StepJob, Stepper, Target,
    Trains, View,
    device::{self, Device, Planned, Searches, Work},
};
use crate::{
    Error, Result,
    hardware::{Counters, KernelTime, Limits, Profile, Totals},
    plan::search::Screen,
};

pub(crate) struct Cuda {
    driver: Driver,
    /// Made by the first large write.
    uploads: Mutex<Option<upload::Uploads>>,
    downloads: Arc<download::Downloads>,
    limits: Limits,
    /// Held while a list of operations is queued, so that two threads' lists never mix.
    scratch: Mutex<Scratch>,
    /// Why the tensor cores are no longer used.
    screen_fault: OnceLock<String>,
}

impl Cuda {
    /// A pointer reaches any distance, so nothing is cut into pieces.
    pub const LIMITS: Limits =
        Limits { binding: usize::MAX >> 16 << 2, alignment: 64, workgroups: 1 << 20 };

    pub fn new(stream: Arc<CudaStream>, limits: Limits) -> Result<Self> {
        let (driver, (uploads, scratch, screen_fault)) = (Driver::new(stream)?, Default::default());
        let downloads = Arc::new(download::Downloads::new(&driver.stream)?);
        let cuda = Self { driver, uploads, downloads, limits, scratch, screen_fault };
        if cuda.driver.has_tensor_cores
            && let Err(cause) = cuda.test_tensor_cores()
        {
            _ = cuda.screen_fault.set(format!("they failed their known-answer test: {cause}"));
        }
        *cuda.driver.counters.lock() = Counters::default();
        Ok(cuda)
    }

    fn launch_in(&self, work: &[Work<'_>], scratch: &mut Scratch) -> Result<()> {
        let driver = &self.driver;
        work.iter().try_for_each(|work| match work.plan(self, scratch)? {
            Planned::Move(Op::Copy { from, to }) => {
                from.zip(to, usize::MAX).try_for_each(|[from, to]| driver.copy(&from, &to))
            }
            Planned::Move(Op::Convert(op)) => memory::convert(driver, op),
            Planned::Move(Op::Write { to, words }) => self.stage(to, words),
            Planned::Move(Op::Fill(op)) => memory::fill(driver, op),
            Planned::Move(Op::Gather(op)) => memory::gather(driver, op),
            Planned::Move(Op::Normalise { from, to }) => memory::normalise(driver, [from, to]),
            Planned::Move(Op::Multiply(op)) => {
                matmul::launch(driver, &device::matmul::plan((self, self.profile()), scratch, op)?)
            }
            Planned::Quantise(op) => search::quantise(driver, &op),
            Planned::Search(plan) => search::launch(driver, &plan),
            Planned::Train(launches) => train::launch(driver, launches),
            Planned::Step(stepper, settings, [before, after]) => {
                train::launch(driver, before)?;
                stepper.step(settings, &Default::default(), None)?;
                train::launch(driver, after)
            }
        })
    }
}

impl Backend for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_on_host(&self) -> bool {
        false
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

    fn run(&self, ops: &[Op], _: Target<'_>) -> Result<()> {
        self.launch(&Vec::from_iter(ops.iter().map(Work::Move)), &mut (), &[], None)
    }

    fn searcher(self: Arc<Self>) -> Box<dyn Searcher> {
        Searches::boxed(self)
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
        driver::kernels(false).try_for_each(|(_, name)| self.driver.function(name).map(drop))
    }

    fn screen_fault(&self) -> Option<&str> {
        self.screen_fault.get().map(String::as_str)
    }

    fn counters(&self) -> Counters {
        *self.driver.counters.lock()
    }
}

impl Trains for Cuda {
    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        Ok(Box::new(step::Steps::new(self, job)?))
    }

    fn learner(self: Arc<Self>) -> Box<dyn Learner> {
        Searches::boxed(self)
    }
}

impl Device for Cuda {
    type Cache = ();

    fn profile(&self) -> Profile {
        Profile::Hardware
    }

    fn offers(&self, screen: Screen) -> bool {
        match screen {
            Screen::Bytes => true,
            Screen::Halves => self.driver.has_tensor_cores && self.screen_fault().is_none(),
            Screen::Packed => false,
        }
    }

    fn distrust_tensor_cores(&self) {
        _ = self.screen_fault.set("a score broke the bound that they gave".into());
    }

    fn launch(&self, work: &[Work<'_>], (): &mut (), _: &[View], _: Target<'_>) -> Result<()> {
        self.launch_in(work, &mut self.scratch.lock())
    }

    fn launch_and_read(
        &self,
        work: &[Work<'_>],
        (): &mut (),
        _: &[View],
    ) -> Result<Readback<Vec<u32>>> {
        let scratch = &mut *self.scratch.lock();
        self.launch_in(work, scratch)?;
        self.download(&Work::outputs(work, self, scratch)?)
    }
}
