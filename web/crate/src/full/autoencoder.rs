use std::rc::Rc;

use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wgfuse::{Encoder, Matrix};

use crate::{Result, bytes, engine::Engine, floats, object, promise, scorer::shortlists};

#[wasm_bindgen]
pub struct Autoencoder {
    engine: wgfuse::Engine,
    pub(crate) model: Rc<wgfuse::Autoencoder>,
    /// Made when it is first needed.
    encoder: Option<Rc<Encoder>>,
}

#[wasm_bindgen]
impl Autoencoder {
    #[wasm_bindgen(constructor)]
    pub fn new(
        engine: &Engine,
        config: Option<Vec<u8>>,
        weights: Vec<u8>,
        is_gemma_scope: bool,
        is_transcoder: bool,
    ) -> Result<Autoencoder> {
        let model = match is_gemma_scope {
            true => wgfuse::Autoencoder::from_gemma_scope(config.as_deref(), weights)?,
            false => wgfuse::Autoencoder::from_files(&config.unwrap_or_default(), weights)?,
        };
        Ok(Self::on(&engine.0, if is_transcoder { model.into_transcoder() } else { model }))
    }

    pub fn sizes(&self) -> Vec<usize> {
        vec![self.model.atoms(), self.model.width(), self.model.output_width(), self.model.top()]
    }

    #[wasm_bindgen(js_name = centresRows)]
    pub fn centres_rows(&self) -> bool {
        self.model.centres_rows()
    }

    #[wasm_bindgen(js_name = isTranscoder)]
    pub fn is_transcoder(&self) -> bool {
        self.model.is_transcoder()
    }

    pub fn weights(&self) -> JsValue {
        object([
            ("encoderWeights", floats(self.model.encoder_weights())),
            ("encoderBias", floats(self.model.encoder_bias())),
            ("decoderWeights", floats(self.model.decoder_weights())),
            ("decoderBias", floats(self.model.decoder_bias())),
            ("thresholds", self.model.thresholds().map(floats).into()),
            ("skipWeights", self.model.skip_weights().map(floats).into()),
        ])
    }

    pub fn files(&self, format: Option<String>) -> Result<JsValue> {
        let files = match format {
            Some(format) => self.model.to_files_as(format.parse()?),
            None => self.model.to_files(),
        };
        Ok(object(files?.map(|(name, contents)| (name, bytes(&contents)))))
    }

    pub fn encode(&mut self, rows: Vec<f32>) -> Result<Promise> {
        let (model, encoder) = self.parts()?;
        Ok(promise(async move {
            let codes = encoder.encode_async(Matrix::new(&rows, model.width())?).await?;
            Ok(shortlists(&codes, js_sys::Uint32Array::from(codes.atoms()).into()))
        }))
    }

    pub fn reconstruct(&mut self, rows: Vec<f32>) -> Result<Promise> {
        let (model, encoder) = self.parts()?;
        Ok(promise(async move {
            let rows = Matrix::new(&rows, model.width())?;
            Ok(floats(&model.reconstruct(rows, &encoder.encode_async(rows).await?)?))
        }))
    }

    pub fn evaluate(&mut self, rows: Vec<f32>, targets: Option<Vec<f32>>) -> Result<Promise> {
        let (model, encoder) = self.parts()?;
        Ok(promise(async move {
            let targets = targets.as_ref().map(|all| Matrix::new(all, model.output_width()));
            let (rows, targets) = (Matrix::new(&rows, model.width())?, targets.transpose()?);
            let found = model.evaluate_async(&encoder, rows, targets).await?;
            Ok(object([
                ("rows", found.rows.into()),
                ("fvu", found.fvu.into()),
                ("medianRowFvu", found.median_row_fvu.into()),
                ("meanActive", found.mean_active.into()),
                ("dead", found.dead.into()),
                ("outliers", found.outliers.into()),
            ]))
        }))
    }
}

impl Autoencoder {
    pub(crate) fn on(engine: &wgfuse::Engine, model: wgfuse::Autoencoder) -> Self {
        Self { engine: engine.clone(), model: model.into(), encoder: None }
    }

    fn parts(&mut self) -> Result<(Rc<wgfuse::Autoencoder>, Rc<Encoder>)> {
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => self.model.encoder(&self.engine)?.into(),
        };
        Ok((self.model.clone(), self.encoder.insert(encoder).clone()))
    }
}
