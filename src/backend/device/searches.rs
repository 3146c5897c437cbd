//! The searcher and the learner of every back end with a device.

use std::sync::Arc;

use parking_lot::Mutex;
use wgpu::WasmNotSend;

use super::Work;
use crate::{
    Result,
    backend::{Backend, Learner, Readback, Scratch, Search, Searcher, Target, TrainOp, View},
    hardware::Profile,
    search::tiles::{Request, Tiling, Workload},
};

/// Launches planned work. The kernels' own lists are in scratch that belongs to the device, so that
/// many dictionaries take no more of it than one.
pub(crate) trait Device: Backend {
    /// What can serve when the same work comes again. It never keeps `passing` memory alive.
    type Cache: Default + WasmNotSend;

    fn profile(&self) -> Profile;

    fn launch(
        &self,
        work: &[Work<'_>],
        cache: &mut Self::Cache,
        passing: &[View],
        target: Target<'_>,
    ) -> Result<()>;

    fn launch_and_read(
        &self,
        work: &[Work<'_>],
        cache: &mut Self::Cache,
        passing: &[View],
        from: &[View],
    ) -> Result<Readback<Vec<u32>>> {
        self.launch(work, cache, passing, None).and_then(|()| self.read(from))
    }
}

pub(crate) struct Searches<D: Device> {
    device: Arc<D>,
    cache: Mutex<D::Cache>,
    /// What earlier searches have left for the next.
    idle: Mutex<Vec<Scratch>>,
}

impl<D: Device> Searches<D> {
    pub fn boxed(device: Arc<D>) -> Box<Self> {
        Box::new(Self { device, cache: Mutex::default(), idle: Mutex::default() })
    }
}

impl<D: Device> Searcher for Searches<D> {
    fn tiling(&self, work: &Workload, request: Request) -> Result<Tiling> {
        Tiling::for_device(work, request, &self.device.limits(), self.device.profile())
    }

    fn search(&self, batches: &[Search<'_>], passing: &[View], target: Target<'_>) -> Result<u64> {
        let work = Vec::from_iter(batches.iter().flat_map(Work::of));
        self.device.launch(&work, &mut self.cache.lock(), passing, target).map(|()| 0)
    }

    fn search_and_read(
        &self,
        batch: &Search<'_>,
        passing: &[View],
    ) -> Result<(u64, Readback<Vec<u32>>)> {
        let (work, from) = (Vec::from_iter(Work::of(batch)), batch.results.views());
        Ok((0, self.device.launch_and_read(&work, &mut self.cache.lock(), passing, &from)?))
    }

    fn take_scratch(&self) -> Scratch {
        self.idle.lock().pop().unwrap_or_default()
    }

    fn return_scratch(&self, scratch: Scratch) {
        /// As many threads as this can search again and again without allocating.
        const MOST: usize = 4;
        let mut idle = self.idle.lock();
        if idle.len() < MOST {
            idle.push(scratch);
        }
    }
}

impl<D: Device> Learner for Searches<D> {
    fn train(&self, ops: &[TrainOp<'_>], passing: &[View], target: Target<'_>) -> Result<()> {
        let mut work = Vec::new();
        for op in ops {
            if let TrainOp::Search(search) = op {
                work.extend(search.before.iter().map(Work::Move));
            }
            work.push(Work::Train(op));
        }
        self.device.launch(&work, &mut self.cache.lock(), passing, target)
    }
}
