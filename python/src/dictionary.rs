use std::path::PathBuf;

use parking_lot::RwLock;
use pyo3::prelude::*;
use wgfuse::{Filter, Filtered, Metric, Scorer};

use crate::{
    aside::Aside,
    buffers::{Buffer, Lists, Out, Rows, lists, optional},
    engine::Engine,
    error::{Result, invalid},
    pool,
    turns::{Access, Turn, Turns},
};

#[pyclass(frozen)]
pub struct Dictionary {
    /// Its lock is taken only in a turn, and so never waited for.
    inner: Aside<RwLock<wgfuse::Dictionary>>,
    /// Unlike a lock, a turn can last for several calls and not hinder a fork.
    turns: Turns,
}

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

impl Dictionary {
    fn on(engine: &wgfuse::Engine, dictionary: wgfuse::Dictionary) -> Self {
        Self { inner: Aside::new(engine, dictionary.into()), turns: Turns::new() }
    }

    fn turn(&self, py: Python<'_>, access: Access) -> Result<Turn<'_>> {
        Ok(self.turns.take(py, access, || py.check_signals())?)
    }

    fn change<T: Send>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut wgfuse::Dictionary) -> Result<T> + Send,
    ) -> Result<T> {
        let _turn = self.turn(py, Access::Alone)?;
        pool::run(py, || change(&mut self.inner.get()?.write()))
    }

    fn find<T: Send>(
        &self,
        py: Python<'_>,
        filter: Narrowing,
        find: impl FnOnce(&wgfuse::Dictionary) -> Result<T> + Send,
    ) -> Result<T> {
        let _turn = self.turn(py, Access::Shared)?;
        pool::run_promptly(py, self.inner.backend(), 0, || {
            find(&*filter.of(&self.inner.get()?.read())?)
        })
    }
}

#[pymethods]
impl Dictionary {
    #[new]
    fn new(py: Python<'_>, engine: &Engine, atoms: Rows, metric: &str) -> Result<Self> {
        let metric = serde_json::from_value(metric.into());
        let metric = metric.map_err(|cause| invalid(format!("metric: {cause}")))?;
        pool::run(py, || {
            let (engine, atoms) = (engine.engine()?, atoms.matrix()?);
            let builder = wgfuse::Dictionary::builder(atoms).precision(atoms.precision());
            Ok(Self::on(engine, builder.metric(metric).build(engine)?))
        })
    }

    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, path: PathBuf, maps: bool) -> Result<Self> {
        let open = if maps { wgfuse::Dictionary::map } else { wgfuse::Dictionary::open };
        let engine = engine.engine()?;
        pool::run(py, || Ok(Self::on(engine, open(engine, path)?)))
    }

    /// The result of a call, all through which no other thread changes the dictionary.
    fn unchanged<'py>(&self, call: Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let _turn = self.turn(call.py(), Access::Shared)?;
        Ok(call.call0()?)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        let _turn = self.turn(py, Access::Shared)?;
        pool::run(py, || Ok(self.inner.get()?.read().save(path)?))
    }

    /// Its atoms, width, metric and precision.
    fn about(&self, py: Python<'_>) -> Result<(usize, usize, String, String)> {
        let _turn = self.turn(py, Access::Shared)?;
        let it = self.inner.get()?.read();
        Ok((it.atoms(), it.width(), it.metric().to_string(), it.precision().to_string()))
    }

    fn append(&self, py: Python<'_>, atoms: Rows) -> Result<u32> {
        self.change(py, |dictionary| Ok(dictionary.append(atoms.matrix()?)?))
    }

    fn remove(&self, py: Python<'_>, atoms: Buffer) -> Result<()> {
        self.change(py, |dictionary| Ok(dictionary.remove(atoms.of()?)?))
    }

    /// What `convert` makes of the old numbers, in 64 bits. The caller would lose them to a Ctrl-C, so
    /// the dictionary changes only at the last instant, if none has come.
    fn compact<'py>(&self, convert: Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, inner) = (convert.py(), self.inner.get()?);
        let (_turn, discard) = (self.turn(py, Access::Alone)?, pool::discarding(py)?);
        let (new, kept) = pool::run(py, || {
            let old = inner.read();
            if old.removed().is_empty() {
                return Ok((None, Vec::from_iter(0..old.atoms() as i64)));
            }
            let (new, kept) = old.compacted()?;
            Ok((Some(new), Vec::from_iter(kept.into_iter().map(i64::from))))
        })?;
        let kept = convert.call1((Out(kept),)).and_then(|kept| py.check_signals().map(|()| kept));
        discard(match new {
            Some(new) if kept.is_ok() => Some(std::mem::replace(&mut *inner.write(), new)),
            unused => unused,
        });
        Ok(kept?)
    }

    fn search(&self, py: Python<'_>, rows: Rows, top: usize, filter: Narrowing) -> Result<Lists> {
        self.find(py, filter, |dictionary| {
            let found = scorer(dictionary, top).search(dictionary, rows.matrix()?)?;
            let is_nearest = dictionary.metric() == Metric::Distance;
            lists(&found, if is_nearest { f32::INFINITY } else { f32::NEG_INFINITY })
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
        self.find(py, filter, |dictionary| {
            let scorer = scorer(dictionary, usize::MAX);
            let found = scorer.range_search(dictionary, rows.matrix()?, cap)?;
            Ok((Out(found.offsets().into()), Out(found.scores().into()), Out(found.atoms().into())))
        })
    }
}
