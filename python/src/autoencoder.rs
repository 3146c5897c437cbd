use std::path::PathBuf;

use pyo3::prelude::*;
use wgfuse::Encoder;

use crate::{
    aside::Aside,
    buffers::{Buffer, Lists, Out, lists},
    engine::Engine,
    error::Result,
    observer, pool,
    run::{Part, data},
};

#[pyclass(frozen)]
pub struct Autoencoder {
    pub model: wgfuse::Autoencoder,
    encoder: Aside<(wgfuse::Engine, Encoder)>,
}

#[derive(IntoPyObject)]
struct Evaluation {
    rows: usize,
    fvu: Option<f64>,
    median_row_fvu: Option<f64>,
    mean_active: f64,
    dead: usize,
    outliers: usize,
}

impl Autoencoder {
    pub fn on(engine: &wgfuse::Engine, model: wgfuse::Autoencoder) -> Result<Self> {
        Ok(Self { encoder: Aside::new(engine, (engine.clone(), model.encoder(engine)?)), model })
    }
}

#[pymethods]
impl Autoencoder {
    #[staticmethod]
    fn open(py: Python<'_>, engine: &Engine, folder: PathBuf, transcoder: bool) -> Result<Self> {
        pool::run(py, || {
            let model = wgfuse::Autoencoder::open(folder)?;
            Self::on(engine.engine()?, if transcoder { model.into_transcoder() } else { model })
        })
    }

    fn save(&self, py: Python<'_>, folder: PathBuf, format: Option<&str>) -> Result<()> {
        pool::run(py, || match format {
            Some(format) => Ok(self.model.save_as(folder, format.parse()?)?),
            None => Ok(self.model.save(folder)?),
        })
    }

    /// Its atoms, width, output's width and top.
    fn sizes(&self) -> (usize, usize, usize, usize) {
        (self.model.atoms(), self.model.width(), self.model.output_width(), self.model.top())
    }

    fn centres_rows(&self) -> bool {
        self.model.centres_rows()
    }

    fn is_transcoder(&self) -> bool {
        self.model.is_transcoder()
    }

    /// The encoder and its bias, the decoder and its bias, any thresholds and any skip connection.
    fn layers(&self) -> Vec<Option<Out<f32>>> {
        let model = &self.model;
        let layers = [
            model.encoder_weights(),
            model.encoder_bias(),
            model.decoder_weights(),
            model.decoder_bias(),
        ];
        let layers = layers.into_iter().map(Some).chain([model.thresholds(), model.skip_weights()]);
        layers.map(|layer| layer.map(|layer| Out(layer.into()))).collect()
    }

    fn encode<'py>(&self, py: Python<'py>, rows: &Bound<'py, PyAny>) -> Result<Lists<'py>> {
        let ((_, encoder), backend) = (self.encoder.get()?, self.encoder.backend());
        let codes = pool::in_batches(backend, rows, encoder.batch_rows(), |_, rows| {
            Ok(encoder.encode(rows)?)
        })?;
        Ok(lists(py, &codes, 0.0, i64::from)?)
    }

    fn reconstruct(&self, rows: &Bound<'_, PyAny>) -> Result<Out<f32>> {
        let ((_, encoder), backend) = (self.encoder.get()?, self.encoder.backend());
        let parts = pool::in_batches(backend, rows, encoder.batch_rows(), |_, rows| {
            Ok(self.model.reconstruct(rows, &encoder.encode(rows)?)?)
        })?;
        Ok(Out(parts.concat()))
    }

    fn evaluate(
        &self,
        parts: Vec<Part>,
        targets: Option<Vec<Part>>,
        drop_outliers: Option<f64>,
        hear: &Bound<'_, PyAny>,
    ) -> Result<Evaluation> {
        let wgfuse::Evaluation { rows, fvu, median_row_fvu, mean_active, dead, outliers, .. } =
            observer::watch(hear, |observe| {
                let ((engine, _), targets) =
                    (self.encoder.get()?, targets.as_deref().map(data).transpose()?);
                Ok(self.model.evaluate(engine, data(&parts)?, targets, drop_outliers, observe)?)
            })?;
        Ok(Evaluation { rows, fvu, median_row_fvu, mean_active, dead, outliers })
    }

    /// In JSON, as the command writes them.
    fn features(
        &self,
        parts: Vec<Part>,
        top: usize,
        drop_outliers: Option<f64>,
        hear: &Bound<'_, PyAny>,
    ) -> Result<String> {
        observer::watch(hear, |observe| {
            let (engine, _) = self.encoder.get()?;
            let features =
                self.model.features(engine, data(&parts)?, top, drop_outliers, observe)?;
            Ok(serde_json::to_string(&features).expect("they have only numbers"))
        })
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
