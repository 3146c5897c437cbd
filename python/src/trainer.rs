use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use wgfuse::{CheckpointFile, Encoder, Optimizer};

use crate::{
    aside::Aside,
    buffers::{Buffer, Lists, Out, Rows, lists},
    engine::Engine,
    error::Result,
    pool,
};

/// Its lock is only ever waited for with the GIL released.
#[pyclass(frozen)]
pub struct Trainer(Aside<Mutex<wgfuse::Trainer>>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    atoms: Option<usize>,
    width: Option<usize>,
    top: Option<usize>,
    optimizer: String,
    lr: f64,
    max_grad_norm: Option<f64>,
    seed: u64,
    auxiliary_weight: f64,
    dead_after: u32,
}

#[derive(IntoPyObject)]
struct Metrics {
    fvu: Option<f32>,
    auxiliary_loss: f32,
    dead: usize,
    steps: u64,
    skipped: u64,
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
            let Options { atoms, width, top, lr, max_grad_norm, seed, .. } = options;
            let mut optimizer = Optimizer::builder(wgfuse::Rule::named(&options.optimizer, lr)?);
            if let Some(limit) = max_grad_norm {
                optimizer = optimizer.clip_norm(limit);
            }
            let mut builder = wgfuse::Trainer::builder().optimizer(optimizer).seed(seed);
            builder =
                builder.auxiliary_weight(options.auxiliary_weight).dead_after(options.dead_after);
            if let Some(start) = start {
                builder = builder.start_from(&start.model);
            }
            if let Some(sample) = &sample {
                builder = builder.sample(sample.matrix()?);
            }
            if let Some(atoms) = atoms {
                builder = builder.atoms(atoms);
            }
            if let Some(width) = width {
                builder = builder.width(width);
            }
            if let Some(top) = top {
                builder = builder.top(top);
            }
            let engine = engine.engine()?;
            Ok(Self(Aside::new(engine, builder.build(engine)?.into())))
        })
    }

    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, path: PathBuf, steps: Option<u64>) -> Result<Self> {
        pool::run(py, || {
            let (engine, file) = (engine.engine()?, CheckpointFile::open(path)?);
            let mut trainer = wgfuse::Trainer::from_file(engine, &file)?;
            if let Some(steps) = steps {
                trainer.set_steps(steps)?;
            }
            Ok(Self(Aside::new(engine, trainer.into())))
        })
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        pool::run(py, || Ok(self.0.get()?.lock().save(path, &[])?))
    }

    fn step(&self, py: Python<'_>, rows: Rows) -> Result<()> {
        pool::run(py, || Ok(self.0.get()?.lock().step(rows.matrix()?)?))
    }

    fn set_lr_factor(&self, py: Python<'_>, factor: f64) -> Result<()> {
        pool::run(py, || Ok(self.0.get()?.lock().optimizer_mut().set_lr_factor(factor)?))
    }

    fn metrics(&self, py: Python<'_>) -> Result<Metrics> {
        let wgfuse::Metrics { fvu, auxiliary_loss, dead, report, .. } =
            pool::run(py, || Ok(self.0.get()?.lock().metrics().wait()?))?;
        Ok(Metrics { fvu, auxiliary_loss, dead, steps: report.applied, skipped: report.skipped })
    }

    fn autoencoder(&self, py: Python<'_>) -> Result<Autoencoder> {
        pool::run(py, || {
            let trainer = self.0.get()?.lock();
            Autoencoder::on(trainer.params().engine(), trainer.autoencoder().wait()?)
        })
    }
}

#[pyclass(frozen)]
pub struct Autoencoder {
    model: wgfuse::Autoencoder,
    encoder: Aside<Encoder>,
}

impl Autoencoder {
    fn on(engine: &wgfuse::Engine, model: wgfuse::Autoencoder) -> Result<Self> {
        Ok(Self { encoder: Aside::new(engine, model.encoder(engine)?), model })
    }
}

#[pymethods]
impl Autoencoder {
    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, folder: PathBuf) -> Result<Self> {
        pool::run(py, || Self::on(engine.engine()?, wgfuse::Autoencoder::open(folder)?))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> Result<()> {
        pool::run(py, || Ok(self.model.save(folder)?))
    }

    /// Its atoms, width and top.
    fn sizes(&self) -> (usize, usize, usize) {
        (self.model.atoms(), self.model.width(), self.model.top())
    }

    fn centres_rows(&self) -> bool {
        self.model.centres_rows()
    }

    /// The encoder and its bias, then the decoder and its bias, then any thresholds.
    fn layers(&self) -> Vec<Out<f32>> {
        let model = &self.model;
        let layers = [
            model.encoder_weights(),
            model.encoder_bias(),
            model.decoder_weights(),
            model.decoder_bias(),
        ];
        layers.into_iter().chain(model.thresholds()).map(|layer| Out(layer.into())).collect()
    }

    fn encode<'py>(&self, py: Python<'py>, rows: &Bound<'py, PyAny>) -> Result<Lists<'py>> {
        let (encoder, backend) = (self.encoder.get()?, self.encoder.backend());
        let codes = pool::in_batches(backend, rows, encoder.batch_rows(), |_, rows| {
            Ok(encoder.encode(rows)?)
        })?;
        Ok(lists(py, &codes, 0.0, i64::from)?)
    }

    fn decode(
        &self,
        py: Python<'_>,
        rows: usize,
        atoms: Buffer,
        activations: Buffer,
    ) -> Result<Out<f32>> {
        pool::run(py, || Ok(Out(self.model.decode_slots(rows, atoms.of()?, activations.of()?)?)))
    }
}
