//! WGSL shaders through wgpu.

pub(crate) mod adapter;
mod commands;
mod faults;
mod gather;
mod kernel;
mod normalise;
mod pipelines;
mod search;
mod step;
mod table;
mod transfer;
#[cfg(test)]
mod validation;

use std::sync::Arc;

use commands::Commands;
use faults::Faults;
use kernel::Kernel;
use parking_lot::Mutex;

use super::{Backend, Buffer, Counters, Op, Placement, Readback, StepJob, Stepper, Target, View};
use crate::{
    Error, Result,
    plan::{
        Limits, Profile,
        tiles::{Tiling, Wishes, Workload},
    },
};

pub(crate) struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: Limits,
    profile: Profile,
    pipelines: pipelines::Cache,
    faults: Arc<Faults>,
    counters: Mutex<Counters>,
    /// A search may take several submits, and another thread's encoder may come between them. So
    /// searches that we submit and searches that we record each have their own lists.
    submitted_lists: Mutex<search::Lists>,
    recorded_lists: Mutex<search::Lists>,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, limits: Limits, profile: Profile) -> Self {
        Self {
            device,
            queue,
            limits,
            profile,
            pipelines: pipelines::Cache::default(),
            faults: Arc::default(),
            counters: Mutex::default(),
            submitted_lists: Mutex::default(),
            recorded_lists: Mutex::default(),
        }
    }

    /// Runs `calls` on the device, turning what would be an uncaptured error into a result.
    fn guarded<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.faults.catch(&self.device, calls)
    }

    fn count(&self, change: impl FnOnce(&mut Counters)) {
        change(&mut self.counters.lock());
    }
}

impl Backend for Gpu {
    fn limits(&self) -> Limits {
        self.limits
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
        self.guarded(|| self.download(from))
    }

    fn run(&self, ops: &[Op<'_>], target: Target<'_>) -> Result<()> {
        let mut lists =
            if target.is_some() { self.recorded_lists.lock() } else { self.submitted_lists.lock() };
        let commands = self.guarded(|| {
            let mut commands = Commands::new(self);
            for op in ops {
                match op {
                    Op::Copy { from, to } => {
                        from.zip(to, usize::MAX).for_each(|[from, to]| commands.copy(from, to));
                    }
                    Op::Gather(op) => gather::gather(&mut commands, op)?,
                    Op::Normalise { from, to, width } => {
                        normalise::normalise(&mut commands, from, to, *width)?;
                    }
                    Op::Refresh { .. } => {}
                    Op::Search(op) => search::search(&mut commands, op, &mut lists)?,
                }
            }
            commands.finish()
        });
        // After a failure the lists may be invalid buffers, which must not be used again.
        let commands = commands.inspect_err(|_| *lists = search::Lists::default())?;
        self.execute(&commands, target)
    }

    fn stepper(self: Arc<Self>, job: StepJob<'_>) -> Result<Box<dyn Stepper>> {
        Ok(Box::new(self.guarded(|| step::Steps::new(self.clone(), &job))?))
    }

    fn tiling(&self, work: &Workload, wishes: Wishes) -> Result<Tiling> {
        Tiling::for_device(work, wishes, &self.limits)
    }

    fn warm_up(&self) -> Result<()> {
        Kernel::common().try_for_each(|kernel| self.pipeline(kernel).map(drop))
    }

    fn counters(&self) -> Counters {
        *self.counters.lock()
    }
}
