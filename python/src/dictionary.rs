use std::path::PathBuf;

use parking_lot::{RwLock, RwLockReadGuard};
use pyo3::{
    prelude::*,
    types::{PyByteArray, PyBytes},
};
use wgfuse::{BackendKind, DictionaryBuilder};

use crate::{
    aside::Aside,
    buffers::{Buffer, Lists, Out, Rows},
    engine::Engine,
    error::{Result, invalid},
    filter::Filter,
    pool,
    search::Search,
    turns::{Access, Turn, Turns},
};

#[pyclass(frozen)]
pub struct Dictionary {
    /// Its lock is taken only in a turn, and so never waited for.
    inner: Aside<RwLock<wgfuse::Dictionary>>,
    /// Unlike a lock, a turn can last for several calls and not hinder a fork.
    turns: Turns,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    metric: String,
    precision: String,
    screen: bool,
    /// The rows that it will ever be searched for, if that is known.
    rows: Option<usize>,
}

impl Options {
    fn builder<'a>(&self, atoms: &'a Rows) -> Result<DictionaryBuilder<'a>> {
        let metric = serde_json::from_value(self.metric.as_str().into());
        let metric = metric.map_err(|cause| invalid(format!("metric: {cause}")))?;
        let builder = wgfuse::Dictionary::builder(atoms.matrix()?).metric(metric);
        let builder = builder.precision(self.precision.parse()?).screen(self.screen);
        Ok(builder.for_rows(self.rows.unwrap_or(usize::MAX)))
    }
}

/// One search of atoms where they lie, or `None` if they would have to be copied.
#[pyfunction]
pub fn search_in_place<'py>(
    engine: &Engine,
    atoms: Rows,
    options: Options,
    rows: &Bound<'py, PyAny>,
    top: usize,
) -> Result<Option<Lists<'py>>> {
    let (builder, engine) = (options.builder(&atoms)?, engine.engine()?);
    let search = |dictionary: &wgfuse::Dictionary| {
        let dictionary = &|| dictionary;
        Search { dictionary, backend: BackendKind::Cpu, rows, filter: Filter::NONE }.top(top)
    };
    builder.is_lendable(engine).then(|| builder.lend(engine, search)?).transpose()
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
        pool::run_promptly(py, self.inner.backend(), || change(&mut self.inner.get()?.write()))
    }

    /// For work that may take a while.
    fn consult<T: Send>(
        &self,
        py: Python<'_>,
        consult: impl FnOnce(&wgfuse::Dictionary) -> Result<T> + Send,
    ) -> Result<T> {
        let _turn = self.turn(py, Access::Shared)?;
        pool::run_promptly(py, self.inner.backend(), || consult(&self.inner.get()?.read()))
    }

    /// All its batches see one state of the dictionary.
    fn find<'a, 'py, T>(
        &'a self,
        rows: &Bound<'py, PyAny>,
        filter: Filter,
        find: impl FnOnce(Search<'_, 'py, RwLockReadGuard<'a, wgfuse::Dictionary>>) -> Result<T>,
    ) -> Result<T> {
        let _turn = self.turn(rows.py(), Access::Shared)?;
        let (dictionary, backend) = (self.inner.get()?, self.inner.backend());
        find(Search { dictionary: &|| dictionary.read(), backend, rows, filter })
    }
}

#[pymethods]
impl Dictionary {
    #[new]
    fn new(py: Python<'_>, engine: &Engine, atoms: Rows, options: Options) -> Result<Self> {
        let engine = engine.engine()?;
        pool::run(py, || Ok(Self::on(engine, options.builder(&atoms)?.build(engine)?)))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, engine: &Engine, file: &[u8]) -> Result<Self> {
        let engine = engine.engine()?;
        pool::run(py, || Ok(Self::on(engine, wgfuse::Dictionary::from_bytes(engine, file)?)))
    }

    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, path: PathBuf, maps: bool) -> Result<Self> {
        let open = if maps { wgfuse::Dictionary::map } else { wgfuse::Dictionary::open };
        let engine = engine.engine()?;
        pool::run(py, || Ok(Self::on(engine, open(engine, path)?)))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        self.consult(py, |dictionary| Ok(dictionary.save(path)?))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        let file = self.consult(py, |dictionary| Ok(dictionary.to_bytes().wait()?))?;
        Ok(PyBytes::new(py, &file))
    }

    /// Its length, width, metric and precision, and whether it has ids.
    fn about(&self, py: Python<'_>) -> Result<(usize, usize, String, String, bool)> {
        let _turn = self.turn(py, Access::Shared)?;
        let it = self.inner.get()?.read();
        let (metric, precision) = (it.metric().to_string(), it.precision().to_string());
        Ok((it.entries(), it.width(), metric, precision, it.has_ids()))
    }

    fn metadata(&self, py: Python<'_>) -> Result<Option<String>> {
        self.consult(py, |dictionary| Ok(dictionary.metadata().map(String::from)))
    }

    fn set_metadata(&self, py: Python<'_>, json: Option<&str>) -> Result<()> {
        self.change(py, |dictionary| Ok(dictionary.set_metadata(json)?))
    }

    fn has(&self, py: Python<'_>, id: u64) -> Result<bool> {
        let _turn = self.turn(py, Access::Shared)?;
        Ok(self.inner.get()?.read().find(id).is_some())
    }

    fn ids(&self, py: Python<'_>) -> Result<Out<u64>> {
        self.consult(py, |dictionary| Ok(Out(dictionary.ids())))
    }

    fn get(&self, py: Python<'_>, ids: Buffer) -> Result<Out<f32>> {
        self.consult(py, |dictionary| Ok(Out(dictionary.get(ids.of()?).wait()?)))
    }

    fn append(&self, py: Python<'_>, atoms: Rows, ids: Option<Buffer>) -> Result<u32> {
        self.change(py, |dictionary| match &ids {
            Some(ids) => Ok(dictionary.append_with_ids(atoms.matrix()?, ids.of()?)?),
            None => Ok(dictionary.append(atoms.matrix()?)?),
        })
    }

    fn update(&self, py: Python<'_>, ids: Buffer, atoms: Rows) -> Result<()> {
        self.change(py, |dictionary| Ok(dictionary.update_by_id(ids.of()?, atoms.matrix()?)?))
    }

    fn remove(&self, py: Python<'_>, ids: Buffer) -> Result<()> {
        self.change(py, |dictionary| Ok(dictionary.remove_by_id(ids.of()?)?))
    }

    /// What `convert` makes of the old ids. The caller would lose them to a Ctrl-C, so
    /// the dictionary changes only at the last instant, if none has come.
    fn compact<'py>(&self, convert: Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, inner) = (convert.py(), self.inner.get()?);
        let (_turn, discard) = (self.turn(py, Access::Alone)?, pool::discarding(py)?);
        let (new, kept) = pool::run(py, || {
            let old = inner.read();
            let new = (!old.removed().is_empty()).then(|| old.compacted()).transpose()?;
            Ok((new.map(|(new, _)| new), old.ids()))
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
        rows: &Bound<'py, PyAny>,
        top: usize,
        filter: Filter,
    ) -> Result<Lists<'py>> {
        self.find(rows, filter, |search| search.top(top))
    }

    fn range_search<'py>(
        &self,
        rows: &Bound<'py, PyAny>,
        cap: usize,
        filter: Filter,
    ) -> Result<[Bound<'py, PyByteArray>; 3]> {
        self.find(rows, filter, |search| search.range(cap))
    }
}
