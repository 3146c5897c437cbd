use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::{Map, Value};
use wgfuse::{CheckpointFile, Decay, Optimizer, Rule, Schedule, TrainerBuilder, run::Stream};

use crate::{
    aside::Aside,
    autoencoder::Autoencoder,
    buffers::Rows,
    engine::Engine,
    error::{Result, invalid},
    observer, pool,
};

/// Its lock is only ever waited for with the GIL released.
#[pyclass(frozen)]
pub struct Trainer(Aside<Mutex<Stream>>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    atoms: Option<usize>,
    width: Option<usize>,
    top: Option<usize>,
    architecture: String,
    optimizer: String,
    lr: f64,
    /// In JSON.
    optimizer_settings: String,
    state_precision: String,
    max_grad_norm: Option<f64>,
    schedule: String,
    steps: Option<u64>,
    warm_up: u64,
    seed: u64,
    auxiliary_weight: f64,
    dead_after: u32,
    drop_outliers: Option<f64>,
}

impl Options {
    fn rule(&self) -> Result<Rule> {
        let named = Rule::named(&self.optimizer, self.lr)?;
        let given: Map<String, Value> =
            serde_json::from_str(&self.optimizer_settings).map_err(invalid)?;
        if given.is_empty() {
            return Ok(named);
        }
        let mut settings = serde_json::json!(named);
        given.into_iter().for_each(|(name, value)| settings[name] = value);
        serde_json::from_value(settings)
            .map_err(|cause| invalid(format!("optimizer_settings: {cause}")))
    }

    fn builder<'a>(&self) -> Result<TrainerBuilder<'a>> {
        let mut optimizer =
            Optimizer::builder(self.rule()?).state("default", self.state_precision.parse()?);
        if let Some(limit) = self.max_grad_norm {
            optimizer = optimizer.clip_norm(limit);
        }
        let mut builder = wgfuse::Trainer::builder()
            .architecture(self.architecture.parse()?)
            .optimizer(optimizer)
            .seed(self.seed)
            .auxiliary_weight(self.auxiliary_weight)
            .dead_after(self.dead_after);
        let (decay, steps) = (self.schedule.parse()?, self.steps.unwrap_or(0));
        if decay != Decay::Constant && steps == 0 {
            return Err(invalid("a schedule that falls needs the number of steps"));
        }
        if steps > 0 || self.warm_up > 0 {
            builder = builder.schedule(Schedule::new(decay, steps).warm_up(self.warm_up));
        }
        if let Some(atoms) = self.atoms {
            builder = builder.atoms(atoms);
        }
        if let Some(width) = self.width {
            builder = builder.width(width);
        }
        if let Some(top) = self.top {
            builder = builder.top(top);
        }
        Ok(builder)
    }
}

#[derive(IntoPyObject)]
struct Metrics {
    fvu: Option<f32>,
    auxiliary_loss: f32,
    dead: usize,
    steps: u64,
    skipped: u64,
    dropped: u64,
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        py: Python<'_>,
        engine: &Engine,
        options: Options,
        start: Option<&Autoencoder>,
        sample: Option<Rows>,
    ) -> Result<Self> {
        pool::run(py, || {
            let (engine, mut builder) = (engine.engine()?, options.builder()?);
            if let Some(start) = start {
                builder = builder.start_from(&start.model);
            }
            if let Some(sample) = &sample {
                builder = builder.sample(sample.matrix()?);
            }
            let mut stream = Stream::new(builder.build(engine)?)?;
            if let Some(factor) = options.drop_outliers {
                stream = stream.drop_outliers(factor)?;
            }
            Ok(Self(Aside::new(engine, stream.into())))
        })
    }

    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, path: PathBuf, steps: Option<u64>) -> Result<Self> {
        pool::run(py, || {
            let (engine, file) = (engine.engine()?, CheckpointFile::open(path)?);
            let mut stream = Stream::from_file(engine, &file)?;
            if let Some(steps) = steps {
                stream.trainer_mut().set_steps(steps)?;
            }
            Ok(Self(Aside::new(engine, stream.into())))
        })
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        self.with(py, |stream| Ok(stream.save(path)?))
    }

    /// Gives any warnings.
    fn step(&self, py: Python<'_>, rows: Rows) -> Result<Vec<String>> {
        self.with(py, |stream| {
            Ok(stream.step(rows.matrix()?)?.iter().map(observer::advised).collect())
        })
    }

    fn set_lr_factor(&self, py: Python<'_>, factor: f64) -> Result<()> {
        self.with(py, |stream| Ok(stream.trainer_mut().optimizer_mut().set_lr_factor(factor)?))
    }

    fn metrics(&self, py: Python<'_>) -> Result<Metrics> {
        self.with(py, |stream| {
            let wgfuse::Metrics { fvu, auxiliary_loss, dead, report, .. } =
                stream.trainer().metrics().wait()?;
            let (steps, skipped, dropped) = (report.applied, report.skipped, stream.dropped());
            Ok(Metrics { fvu, auxiliary_loss, dead, steps, skipped, dropped })
        })
    }

    fn autoencoder(&self, py: Python<'_>) -> Result<Autoencoder> {
        self.with(py, |stream| {
            let trainer = stream.trainer();
            Autoencoder::on(trainer.params().engine(), trainer.autoencoder().wait()?)
        })
    }
}

impl Trainer {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut Stream) -> Result<T> + Send,
    ) -> Result<T> {
        pool::run(py, || act(&mut self.0.get()?.lock()))
    }
}
