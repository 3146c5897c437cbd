//! The searcher and the learner of both back ends on the host.

use std::{ops::Range, sync::Arc};

use super::{Codes, Timer, train};
use crate::{
    Result,
    backend::{Atoms, Backend, Learner, Pass, Readback, Search, Searcher, Target, TrainOp, View},
    plan::search::tiles::{Request, Tiling, Workload},
    results::Statistics,
};

/// What differs between them.
pub(crate) trait Kernels: Backend {
    /// What it derives from a dictionary's atoms.
    type Cache: Default + Send + Sync;

    fn timer(&self) -> &Timer;

    fn threads(&self) -> usize;

    /// As [`Searcher::search`], once the search's earlier operations have run. Gives what its
    /// screen did.
    fn search(&self, cache: &Self::Cache, search: &Search<'_>) -> Result<Statistics>;

    fn refresh(&self, _: &Self::Cache, _: &Atoms, _changed: Range<usize>) -> Result<()> {
        Ok(())
    }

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
}

impl<K: Kernels> Searches<K> {
    pub fn boxed(backend: Arc<K>) -> Box<Self> {
        Box::new(Self { backend, cache: K::Cache::default() })
    }

    fn run(&self, search: &Search<'_>) -> Result<Statistics> {
        self.backend.run(&search.before, None)?;
        self.backend.timer().time("search", || self.backend.search(&self.cache, search))
    }
}

impl<K: Kernels> Searcher for Searches<K> {
    fn tiling(&self, _: &Atoms, work: &Workload, request: Request) -> Result<Tiling> {
        Tiling::for_host(work, request, &self.backend.limits(), self.backend.threads())
    }

    fn search(&self, batches: &[Search<'_>], _: &[View], _: Target<'_>) -> Result<()> {
        batches.iter().try_for_each(|batch| self.run(batch).map(drop))
    }

    fn search_and_read(
        &self,
        batch: &Search<'_>,
        _: &[View],
    ) -> Result<Readback<(Vec<u32>, Statistics)>> {
        let statistics = self.run(batch)?;
        Ok(self.backend.read(&batch.results.views())?.map(move |words| Ok((words, statistics))))
    }

    fn refresh(&self, atoms: &Atoms, changed: Range<usize>) -> Result<()> {
        self.backend.timer().time("quantise", || self.backend.refresh(&self.cache, atoms, changed))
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
            TrainOp::Search(search) => self.run(search).map(drop),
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
