//! A checkpoint's contents, in memory on the host.

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use wgfuse::{CheckpointFile, Engine, Optimizer, Params, Precision, io::ArrayFile};

use crate::{
    buffers::{Buffer, Out},
    error::{Result, invalid},
    pool,
    rule::Rule,
};

/// Its lock is only ever waited for with the GIL released.
#[pyclass(frozen)]
pub struct Run(Mutex<(Params, Optimizer)>);

/// A tensor's name and shape, and the precision of its weights.
type Declared = (String, Vec<usize>, String);

/// A rule, the precision of its moments, and its tensors.
type Group = (Rule, String, Vec<String>);

#[pymethods]
impl Run {
    /// The first group is the default one. A tensor that is in none is frozen, and has no state.
    #[new]
    fn new(
        py: Python<'_>,
        tensors: Vec<Declared>,
        groups: Vec<Group>,
        limits: (Option<f64>, bool, Option<f64>),
        idle: Vec<String>,
    ) -> Result<Self> {
        pool::run(py, || {
            let (mut params, (clip, skips, decay)) = (Params::builder(), limits);
            for (name, shape, precision) in tensors {
                let precision: Precision = precision.parse()?;
                params = params
                    .weight_precision(precision)
                    .gradient_precision(precision)
                    .add(name, shape);
            }
            let (first, state, _) = groups.first().ok_or_else(|| invalid("there is no group"))?;
            let mut builder =
                Optimizer::builder(first.rule).state("default", state.parse()?).freeze(idle);
            for (index, (rule, state, members)) in groups.iter().enumerate().skip(1) {
                let name = format!("group {index}");
                builder = builder.group(&name, members, rule.rule).state(&name, state.parse()?);
            }
            let params = params.build(&Engine::cpu())?;
            if let Some(limit) = clip {
                builder = builder.clip_norm(limit);
            }
            if let Some(decay) = decay {
                builder = builder.average(decay);
            }
            let optimizer = builder.skip_non_finite(skips).build(&params)?;
            Ok(Self((params, optimizer).into()))
        })
    }

    /// The run, and its file's manifest.
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> Result<(Self, String)> {
        pool::run(py, || {
            let file = CheckpointFile::open(&path)?;
            let mut params = file.params().build(&Engine::cpu())?;
            let optimizer = Optimizer::from_file(&mut params, &file)?;
            let manifest = ArrayFile::map(&path)?.metadata("wgfuse").unwrap_or_default().into();
            Ok((Self((params, optimizer).into()), manifest))
        })
    }

    fn save(&self, py: Python<'_>, path: PathBuf, frozen: Vec<String>) -> Result<()> {
        self.with(py, |params, optimizer| {
            optimizer.set_frozen(frozen, true).and_then(|()| optimizer.save(params, path))
        })
    }

    /// Each group's name, and its rule's settings in JSON with none left out.
    fn rules(&self, py: Python<'_>) -> Result<Vec<(String, String)>> {
        self.with(py, |_, optimizer| {
            Ok(optimizer
                .groups()
                .map(|(name, rule)| (name.into(), serde_json::json!(rule).to_string()))
                .collect())
        })
    }

    fn shapes(&self, py: Python<'_>) -> Result<Vec<(String, Vec<usize>)>> {
        self.with(py, |params, _| {
            Ok(params.tensors().map(|(name, shape)| (name.into(), shape.into())).collect())
        })
    }

    /// A moment, or "ema" for the average, or given none, the weights.
    fn read(&self, py: Python<'_>, tensor: &str, moment: Option<&str>) -> Result<Out<f32>> {
        self.with(py, |params, optimizer| match moment {
            Some("ema") => optimizer.average(tensor)?.read().wait().map(Out),
            Some(moment) => optimizer.read_moment(tensor, moment).wait().map(Out),
            None => params.weights(tensor)?.read().wait().map(Out),
        })
    }

    fn write(
        &self,
        py: Python<'_>,
        tensor: &str,
        moment: Option<&str>,
        values: Buffer,
    ) -> Result<()> {
        let values = values.of()?;
        self.with(py, |params, optimizer| match moment {
            Some("ema") => optimizer.average(tensor)?.write(values),
            Some(moment) => optimizer.write_moment(tensor, moment, values),
            None => params.weights(tensor)?.write(values),
        })
    }

    fn read_count(&self, py: Python<'_>, tensor: &str) -> Result<u64> {
        self.with(py, |_, optimizer| optimizer.read_step_count(tensor).wait())
    }

    fn write_count(&self, py: Python<'_>, tensor: &str, count: u64) -> Result<()> {
        self.with(py, |_, optimizer| optimizer.write_step_count(tensor, count))
    }
}

impl Run {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&Params, &mut Optimizer) -> wgfuse::Result<T> + Send,
    ) -> Result<T> {
        pool::run(py, || {
            let (params, optimizer) = &mut *self.0.lock();
            Ok(act(params, optimizer)?)
        })
    }
}
