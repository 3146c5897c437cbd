use std::path::PathBuf;

use parking_lot::RwLock;
use pyo3::prelude::*;
use wgfuse::{BackendKind, Filter, Filtered, Metric, Scorer};

use crate::{
    buffers::{Buffer, Lists, Out, Rows, lists, optional},
    engine::Engine,
    error::{Result, invalid},
    pool::{self, Aside},
};

/// Its lock is only ever waited for with the GIL released.
#[pyclass(frozen)]
pub struct Dictionary(Aside<RwLock<wgfuse::Dictionary>>, BackendKind);

/// The allowed atoms as a list and as bits, the excluded ones, a threshold, and one for each atom.
#[derive(FromPyObject)]
pub struct Narrowing(Option<Buffer>, Option<Buffer>, Option<Buffer>, Option<f32>, Option<Buffer>);

impl Narrowing {
    fn of<'a>(&self, dictionary: &'a wgfuse::Dictionary) -> Result<Filtered<'a>> {
        let Self(list, bits, excluded, threshold, thresholds) = self;
        let filter = optional(list)?.into_iter().fold(Filter::new(), Filter::allow);
        let filter = optional(bits)?.into_iter().fold(filter, Filter::allow_bits);
        let filter = optional(excluded)?.into_iter().fold(filter, Filter::exclude);
        let filter = optional(thresholds)?.into_iter().fold(filter, Filter::thresholds);
        Ok(dictionary.filtered(threshold.iter().copied().fold(filter, Filter::threshold))?)
    }
}

fn scorer(dictionary: &wgfuse::Dictionary, top: usize) -> Scorer {
    let scorer = match dictionary.metric() {
        Metric::Distance => Scorer::by_distance(top),
        _ => Scorer::by_value(top),
    };
    // A shortlist too long for the usual budget still has to be found.
    scorer.memory_budget((256 << 20).max(256 * top.min(dictionary.atoms()) as u64))
}

#[pymethods]
impl Dictionary {
    #[new]
    fn new(py: Python<'_>, engine: &Engine, atoms: Rows, metric: &str) -> Result<Self> {
        let metric = serde_json::from_value(metric.into());
        let metric = metric.map_err(|cause| invalid(format!("metric: {cause}")))?;
        pool::run(py, || {
            let atoms = atoms.matrix()?;
            let builder = wgfuse::Dictionary::builder(atoms).precision(atoms.precision());
            Ok(Self(
                Aside::new(builder.metric(metric).build(&engine.0)?.into()),
                engine.0.backend(),
            ))
        })
    }

    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, path: PathBuf, verify: bool) -> Result<Self> {
        pool::run(py, || {
            verify.then(|| wgfuse::Dictionary::verify(&path)).transpose()?;
            Ok(Self(
                Aside::new(wgfuse::Dictionary::open(&engine.0, path)?.into()),
                engine.0.backend(),
            ))
        })
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        pool::run(py, || Ok(self.0.read().save(path)?))
    }

    /// Its atoms, width, metric and precision.
    fn about(&self, py: Python<'_>) -> (usize, usize, String, String) {
        py.detach(|| {
            let it = self.0.read();
            (it.atoms(), it.width(), it.metric().to_string(), it.precision().to_string())
        })
    }

    fn append(&self, py: Python<'_>, atoms: Rows) -> Result<u32> {
        pool::run(py, || Ok(self.0.write().append(atoms.matrix()?)?))
    }

    fn remove(&self, py: Python<'_>, atoms: Buffer) -> Result<()> {
        pool::run(py, || Ok(self.0.write().remove(atoms.of()?)?))
    }

    fn compact(&self, py: Python<'_>) -> Result<Out<u32>> {
        pool::run(py, || Ok(Out(self.0.write().compact()?)))
    }

    fn search(&self, py: Python<'_>, rows: Rows, top: usize, filter: Narrowing) -> Result<Lists> {
        pool::run_promptly(py, self.1, 0, || {
            let whole = self.0.read();
            let found = scorer(&whole, top).search(&*filter.of(&whole)?, rows.matrix()?)?;
            let worst = if whole.metric() == Metric::Distance { 1.0 } else { -1.0 } * f32::INFINITY;
            lists(&found, worst)
        })
    }

    /// The offsets, the scores and the atoms.
    fn range_search(
        &self,
        py: Python<'_>,
        rows: Rows,
        cap: usize,
        filter: Narrowing,
    ) -> Result<(Out<usize>, Out<f32>, Out<u32>)> {
        pool::run_promptly(py, self.1, 0, || {
            let whole = self.0.read();
            let found = scorer(&whole, usize::MAX).range_search(
                &*filter.of(&whole)?,
                rows.matrix()?,
                cap,
            )?;
            Ok((Out(found.offsets().into()), Out(found.scores().into()), Out(found.atoms().into())))
        })
    }
}
