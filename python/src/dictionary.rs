use std::{ops::Range, path::PathBuf};

use parking_lot::RwLock;
use pyo3::{prelude::*, types::PyByteArray};
use wgfuse::{Error, Filter, Filtered, Limit, Matches, Matrix, Rank};

use crate::{
    aside::Aside,
    buffers::{Buffer, Lists, Out, Rows, array, lists},
    engine::Engine,
    error::{Result, TooManyMatches, invalid},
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
    /// The dictionary as these of the rows are to see it.
    fn of<'a>(
        &self,
        dictionary: &'a wgfuse::Dictionary,
        rows: Range<usize>,
    ) -> Result<Filtered<'a>> {
        let (Self(list, bits, excluded, threshold, thresholds), mut filter) = (self, Filter::new());
        if let Some(list) = list {
            filter = filter.allow(list.of()?);
        }
        if let Some(bits) = bits {
            filter = filter.allow_bits(bits.of()?);
        }
        if let Some(excluded) = excluded {
            filter = filter.exclude(excluded.of()?.get(rows).unwrap_or_default());
        }
        if let Some(threshold) = threshold {
            filter = filter.threshold(*threshold);
        }
        if let Some(thresholds) = thresholds {
            filter = filter.thresholds(thresholds.of()?);
        }
        Ok(dictionary.filtered(filter)?)
    }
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
        pool::run_promptly(py, self.inner.backend(), 0, || change(&mut self.inner.get()?.write()))
    }

    /// Each batch's results, all from one state of the dictionary.
    fn find<T: Send>(
        &self,
        rows: &Bound<'_, PyAny>,
        top: usize,
        filter: Narrowing,
        mut find: impl FnMut(&wgfuse::Dictionary, Matrix<'_>) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let (_turn, inner) = (self.turn(rows.py(), Access::Shared)?, self.inner.get()?);
        let batch = inner.read().batch_rows(top);
        pool::in_batches(self.inner.backend(), rows, batch, |place, rows| {
            find(&*filter.of(&inner.read(), place)?, rows)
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

    fn search<'py>(
        &self,
        py: Python<'py>,
        rows: &Bound<'py, PyAny>,
        top: usize,
        filter: Narrowing,
    ) -> Result<Lists<'py>> {
        let found = self.find(rows, top, filter, |it, rows| Ok(it.search(rows, top)?))?;
        let is_nearest = found[0].rank() == Rank::Distance;
        Ok(lists(py, &found, if is_nearest { f32::INFINITY } else { f32::NEG_INFINITY })?)
    }

    /// The offsets, the scores and the atoms.
    fn range_search<'py>(
        &self,
        py: Python<'py>,
        rows: &Bound<'py, PyAny>,
        cap: usize,
        filter: Narrowing,
    ) -> Result<[Bound<'py, PyByteArray>; 3]> {
        let mut total = 0;
        let found = self.find(rows, 1, filter, |dictionary, rows| {
            match dictionary.scorer(usize::MAX).range_search(dictionary, rows, cap - total) {
                Err(Error::Limit(Limit::Matches { .. })) => {
                    let problem = format!("the rows have more than max_results={cap} matches");
                    Err(TooManyMatches::new_err(problem).into())
                }
                found => Ok(found.inspect(|found| total += found.atoms().len())?),
            }
        })?;
        let rows = || found.iter().flat_map(Matches::iter);
        let offsets = array(py, 1 + rows().count(), |to: &mut [i64]| {
            rows().zip(1..).for_each(|((atoms, _), at)| to[at] = to[at - 1] + atoms.len() as i64);
        })?;
        let scores = array(py, total, |to: &mut [f32]| {
            found.iter().flat_map(Matches::scores).zip(to).for_each(|(&score, to)| *to = score);
        })?;
        let atoms = array(py, total, |to: &mut [i64]| {
            found.iter().flat_map(Matches::atoms).zip(to).for_each(|(&atom, to)| *to = atom.into());
        })?;
        Ok([offsets, scores, atoms])
    }
}
