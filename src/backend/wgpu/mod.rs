//! WGSL shaders through wgpu.

pub(crate) mod adapter;
mod backlog;
mod binding_cache;
mod buffer;
mod commands;
mod convert;
#[cfg(all(feature = "io", not(target_family = "wasm")))]
mod disk_cache;
mod encoding;
mod faults;
mod fill;
mod gather;
mod kernel;
mod matmul;
mod memory;
mod muon;
mod normalise;
mod pipelines;
mod product;
mod search;
mod shaders;
mod step;
mod table;
mod timer;
mod train;
mod transfer;
#[cfg(test)]
mod validation;

use std::sync::Arc;

pub(crate) use binding_cache::BindingCache;
pub(crate) use buffer::WgpuBuffer;
pub(crate) use commands::Recording;
use commands::{Command, Commands};
use faults::Faults;
use kernel::Kernel;
use parking_lot::Mutex;

use super::{
    Backend, Buffer, Learner, Op, Placement, Readback, Scratch, Searcher, Spares, StepJob, Stepper,
    Subset, Target, Trains, View,
    device::{Device, Planned, Searches, Work},
    waiter::Waiter,
};
use crate::{
    Error, Result,
    hardware::{Counters, KernelTime, Limits, ProductKernel, Profile},
    plan::{search::Screen, step::Settings},
};

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    limits: Limits,
    profile: Profile,
    /// Whether its buffers are known to take the host's memory.
    pub is_on_host: bool,
    product: Mutex<ProductKernel>,
    /// Whether it screens many rows.
    packs: Mutex<bool>,
    /// Held by a tuning, which changes those two as it goes.
    pub tuning: futures::lock::Mutex<()>,
    pipelines: pipelines::Cache,
    driver_cache: Option<wgpu::PipelineCache>,
    #[cfg(all(feature = "io", not(target_family = "wasm")))]
    disk_cache: Option<disk_cache::DiskCache>,
    faults: Arc<Faults>,
    counters: Mutex<Counters>,
    /// A search may take several submits, and another thread's encoder may come between them. So
    /// work that we submit and work that we record each have their own scratch.
    submitted_scratch: Mutex<Scratch>,
    recorded_scratch: Mutex<Scratch>,
    staging: Spares,
    backlog: Mutex<backlog::Backlog>,
    waiter: Waiter,
    timer: Mutex<Option<timer::Timer>>,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, limits: Limits, profile: Profile) -> Self {
        Self {
            device,
            queue,
            limits,
            profile,
            is_on_host: false,
            product: Mutex::new(ProductKernel::default_for(profile)),
            packs: Mutex::new(false),
            tuning: Default::default(),
            pipelines: pipelines::Cache::default(),
            driver_cache: None,
            #[cfg(all(feature = "io", not(target_family = "wasm")))]
            disk_cache: None,
            faults: Arc::default(),
            counters: Mutex::default(),
            submitted_scratch: Mutex::default(),
            recorded_scratch: Mutex::default(),
            staging: Spares::default(),
            backlog: Mutex::default(),
            waiter: Waiter::default(),
            timer: Mutex::default(),
        }
    }

    pub fn product(&self) -> ProductKernel {
        *self.product.lock()
    }

    pub fn set_product(&self, kernel: ProductKernel) {
        *self.product.lock() = kernel;
    }

    pub fn packs(&self) -> bool {
        *self.packs.lock()
    }

    /// It stays off where the shaders would not compile.
    pub fn set_packs(&self, packs: bool) {
        *self.packs.lock() = packs && adapter::has_packed_products();
    }

    /// Runs `calls` on the device, turning what would be an uncaptured error into a result.
    fn guarded<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.faults.catch(&self.device, calls)
    }

    fn commands(
        &self,
        work: &[Work<'_>],
        scratch: &mut Scratch,
        (cache, passing): (&mut BindingCache, &[View]),
    ) -> Result<Vec<Command>> {
        self.guarded(|| {
            let mut commands = Commands::new(self);
            for work in work {
                let commands = &mut commands;
                match work.plan(self, scratch)? {
                    Planned::Move(Op::Copy { from, to }) => {
                        from.zip(to, usize::MAX).for_each(|[from, to]| commands.copy(from, to));
                    }
                    Planned::Move(Op::Convert(op)) => convert::convert(commands, op)?,
                    Planned::Move(Op::Write { to, words }) => commands.write(to, words)?,
                    Planned::Move(Op::Fill(op)) => fill::fill(commands, op)?,
                    Planned::Move(Op::Gather(op)) => gather::gather(commands, op)?,
                    Planned::Move(Op::Normalise { from, to }) => {
                        normalise::normalise(commands, [from, to])?;
                    }
                    Planned::Move(Op::Multiply(op)) => matmul::multiply(commands, scratch, op)?,
                    Planned::Quantise(op) => search::quantise(commands, op)?,
                    Planned::Search(plan) => search::launch(commands, scratch, plan)?,
                    Planned::Train(launches) => train::launch(commands, launches)?,
                    Planned::Step(stepper, settings, [before, after]) => {
                        commands.push(Command::Flush);
                        train::launch(commands, before)?;
                        commands.extend(stepper.commands(settings, &Subset::default())?);
                        train::launch(commands, after)?;
                    }
                }
            }
            commands.finish_cached(cache, passing)
        })
    }

    /// With nothing kept for another time.
    fn commands_for(&self, ops: &[Op]) -> Result<Vec<Command>> {
        let work = Vec::from_iter(ops.iter().map(Work::Move));
        self.commands(&work, &mut Scratch::default(), (&mut BindingCache::default(), &[]))
    }

    fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.counters.lock());
    }
}

/// With no files, nothing is kept from run to run.
#[cfg(not(all(feature = "io", not(target_family = "wasm"))))]
mod no_disk_cache {
    use crate::{Result, hardware::ProductKernel, plan::search::Rates};

    impl super::Gpu {
        pub fn save_tuning(
            &self,
            _: (ProductKernel, bool),
            _: Rates,
        ) -> Result<Option<std::path::PathBuf>> {
            Ok(None)
        }

        pub fn with_saved_rates(&self, typical: Rates) -> Rates {
            typical
        }
    }
}

impl Backend for Gpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_on_host(&self) -> bool {
        self.is_on_host
    }

    fn allocate(&self, label: &str, len: usize, placement: Placement) -> Result<Buffer> {
        if placement.huge_pages {
            return Err(Error::Unsupported("huge pages are for the host's back ends".into()));
        }
        self.guarded(|| Ok(self.storage(label, len)?.buffer))
    }

    fn write(&self, to: &View, words: &[u32]) -> Result<()> {
        self.guarded(|| self.upload(to, words))
    }

    fn read(&self, from: &[View]) -> Result<Readback<Vec<u32>>> {
        self.download(Vec::new(), from)
    }

    fn run(&self, ops: &[Op], target: Target<'_>) -> Result<()> {
        self.run_cached(ops, &mut BindingCache::default(), target)
    }

    fn compile(&self, ops: &[Op]) -> Result<()> {
        self.commands_for(ops).map(drop)
    }

    fn run_cached(&self, ops: &[Op], cache: &mut BindingCache, target: Target<'_>) -> Result<()> {
        self.launch(&Vec::from_iter(ops.iter().map(Work::Move)), cache, &[], target)
    }

    fn searcher(self: Arc<Self>) -> Box<dyn Searcher> {
        Searches::boxed(self)
    }

    fn flush(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.guarded(|| {
            let empty = self.device.create_command_encoder(&Default::default());
            self.submit(Some(std::mem::replace(encoder, empty)));
            Ok(())
        })
    }

    fn start_timing(&self) -> Result<()> {
        self.start_timer()
    }

    fn stop_timing(&self) -> Result<Readback<Vec<KernelTime>>> {
        self.stop_timer()
    }

    fn warm_up(&self) -> Result<()> {
        let packed = Kernel::packed(self.product()).filter(|_| self.packs());
        Kernel::common(self.product()).chain(packed).try_for_each(|it| self.pipeline(it).map(drop))
    }

    fn counters(&self) -> Counters {
        *self.counters.lock()
    }

    fn faults(&self) -> u64 {
        self.faults.count()
    }
}

impl Trains for Gpu {
    fn run_around(
        &self,
        around: [&[Op]; 2],
        (stepper, settings, subset): (&dyn Stepper, &Settings, &Subset<'_>),
        target: Target<'_>,
    ) -> Result<()> {
        let [before, after] = around.map(|ops| self.commands_for(ops));
        self.execute(&[before?, stepper.commands(settings, subset)?.0, after?].concat(), target)
    }

    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        Ok(Box::new(self.guarded(|| step::Steps::new(self.clone(), job))?))
    }

    fn learner(self: Arc<Self>) -> Box<dyn Learner> {
        Searches::boxed(self)
    }
}

impl Device for Gpu {
    type Cache = BindingCache;

    fn profile(&self) -> Profile {
        self.profile
    }

    fn offers(&self, screen: Screen) -> bool {
        screen == Screen::Bytes || (screen == Screen::Packed && self.packs())
    }

    fn launch(
        &self,
        work: &[Work<'_>],
        cache: &mut BindingCache,
        passing: &[View],
        target: Target<'_>,
    ) -> Result<()> {
        let mut scratch =
            if target.is_some() { &self.recorded_scratch } else { &self.submitted_scratch }.lock();
        self.execute(&self.commands(work, &mut scratch, (cache, passing))?, target)
    }

    fn launch_and_read(
        &self,
        work: &[Work<'_>],
        cache: &mut BindingCache,
        passing: &[View],
    ) -> Result<Readback<Vec<u32>>> {
        let mut scratch = self.submitted_scratch.lock();
        let commands = self.commands(work, &mut scratch, (cache, passing))?;
        self.download(commands, &Work::outputs(work, self, &mut scratch)?)
    }
}
