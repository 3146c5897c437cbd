//! The searcher and the learner of both back ends on the host.

use std::{ops::Range, sync::Arc};

use parking_lot::Mutex;

use super::{Codes, Found, Timer, batch_top::BatchTop, train};
use crate::{
    Result,
    backend::{Atoms, Backend, Learner, Pass, Readback, Search, Searcher, Target, TrainOp, View},
    plan::search::{
        Workload,
        tiles::{Request, Tiling},
    },
    results::Statistics,
};

/// What differs between them.
pub(crate) trait Kernels: Backend {
    /// What it derives from a dictionary's atoms.
    type Cache: Default + Send + Sync;

    fn timer(&self) -> &Timer;

    fn threads(&self) -> usize;

    /// As [`Searcher::search`], once the search's earlier operations have run. It leaves the
    /// results unwritten.
    fn search(&self, cache: &Self::Cache, search: &Search<'_>) -> Result<Found>;

    fn note_change(_: &Self::Cache, _: &Atoms, _changed: Range<usize>) {}

    fn screen_gain(_: &Atoms, _: &Workload) -> f32 {
        1.0
    }

    fn codes(&self, _: &Self::Cache, _: &Atoms) -> Result<Option<Arc<Codes>>> {
        Ok(None)
    }

    fn adopt(_: &Self::Cache, _: Codes) {}

    fn bytes(_: &Self::Cache) -> u64 {
        0
    }

    fn centre(&self, pass: &Pass) -> Result<()>;

    fn backward(&self, pass: &Pass) -> Result<()>;

    fn normalise_decoder(&self, pass: &Pass) -> Result<()>;
}

pub(crate) struct Searches<K: Kernels> {
    backend: Arc<K>,
    cache: K::Cache,
    batch_top: Mutex<BatchTop>,
}

impl<K: Kernels> Searches<K> {
    pub fn boxed(backend: Arc<K>) -> Box<Self> {
        Box::new(Self { backend, cache: K::Cache::default(), batch_top: Mutex::default() })
    }

    fn run(&self, search: &Search<'_>) -> Result<()> {
        self.find(search)?.write(&search.results)
    }

    fn find(&self, search: &Search<'_>) -> Result<Found> {
        self.backend.run(&search.before, None)?;
        self.backend.timer().time("search", || self.backend.search(&self.cache, search))
    }
}

impl<K: Kernels> Searcher for Searches<K> {
    fn tiling(&self, _: &Atoms, work: &Workload, request: Request) -> Result<Tiling> {
        Tiling::for_host(work, request, &self.backend.limits(), self.backend.threads())
    }

    fn search(&self, batches: &[Search<'_>], _: &[View], _: Target<'_>) -> Result<()> {
        batches.iter().try_for_each(|batch| self.run(batch))
    }

    fn search_and_read(
        &self,
        batch: &Search<'_>,
        _: &[View],
    ) -> Result<Readback<(Vec<u32>, Statistics)>> {
        self.find(batch).map(|found| Readback::ready(Ok((found.words, found.statistics))))
    }

    fn refresh(&self, atoms: &Atoms, changed: Range<usize>) -> Result<()> {
        K::note_change(&self.cache, atoms, changed);
        Ok(())
    }

    fn screen_gain(&self, atoms: &Atoms, work: &Workload, _: Request) -> f32 {
        K::screen_gain(atoms, work)
    }

    fn codes(&self, atoms: &Atoms) -> Result<Option<Arc<Codes>>> {
        self.backend.codes(&self.cache, atoms)
    }

    fn adopt(&self, codes: Codes) {
        K::adopt(&self.cache, codes);
    }

    fn bytes(&self) -> u64 {
        K::bytes(&self.cache)
    }
}

impl<K: Kernels> Learner for Searches<K> {
    fn train(&self, ops: &[TrainOp<'_>], _: &[View], _: Target<'_>) -> Result<()> {
        let (backend, timer) = (&self.backend, self.backend.timer());
        ops.iter().try_for_each(|op| match op {
            TrainOp::Centre(pass) => timer.time("centre", || backend.centre(pass)),
            TrainOp::Remember { guard, from, to, at } => {
                train::remember(guard, from, &to.slice(*at..at + from.len))
            }
            TrainOp::Search(search) => self.run(search),
            TrainOp::BatchTop(pass, atoms) => {
                self.batch_top.lock().pick(&**backend, self, (pass, atoms))
            }
            TrainOp::Backward(pass) => timer.time("backward", || backend.backward(pass)),
            TrainOp::Step(pass, stepper, settings) => {
                train::in_unit(pass, &|| stepper.step(settings, &Default::default(), None))
            }
            TrainOp::NormaliseDecoder(pass) => {
                timer.time("normalise_decoder", || backend.normalise_decoder(pass))
            }
            TrainOp::CountDead { patience, tally, .. } => {
                timer.time("count_dead", || train::count_dead(patience, tally))
            }
        })
    }
}
