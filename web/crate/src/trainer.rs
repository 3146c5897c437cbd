use std::rc::Rc;

use js_sys::Promise;
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{Checkpoint, Matrix, Shortlists, TrainerBuilder};

use crate::{
    Result, bytes,
    engine::Engine,
    fetch, floats, object,
    optimizer::report,
    options::{Change, OptimizerOptions, parse, with},
    params::Tensor,
    promise,
    scorer::shortlists,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TrainerOptions {
    atoms: Option<usize>,
    width: Option<usize>,
    top: Option<usize>,
    optimizer: Option<OptimizerOptions>,
    seed: Option<u64>,
    decoder_bias: Option<Vec<f32>>,
    auxiliary_weight: Option<f64>,
    dead_after: Option<u32>,
}

#[wasm_bindgen]
pub struct Trainer(wgfuse::Trainer);

#[wasm_bindgen]
impl Trainer {
    #[wasm_bindgen(constructor)]
    pub fn new(engine: &Engine, options: &str, sample: Option<Vec<f32>>) -> Result<Trainer> {
        Self::build(engine, None, options, sample)
    }

    #[wasm_bindgen(js_name = startFrom)]
    pub fn start_from(
        engine: &Engine,
        model: &Autoencoder,
        options: &str,
        sample: Option<Vec<f32>>,
    ) -> Result<Trainer> {
        Self::build(engine, Some(&model.model), options, sample)
    }

    pub fn resume(engine: &Engine, file: Vec<u8>) -> Result<Trainer> {
        Ok(Self(wgfuse::Trainer::from_checkpoint(&engine.0, &Checkpoint::from_bytes(file)?)?))
    }

    pub fn step(&mut self, rows: &[f32]) -> Result<()> {
        Ok(self.0.step(Matrix::new(rows, self.0.width())?)?)
    }

    #[wasm_bindgen(js_name = stepOn)]
    pub fn step_on(&mut self, rows: &Tensor) -> Result<()> {
        Ok(self.0.step_on(&rows.0)?)
    }

    #[wasm_bindgen(js_name = setTop)]
    pub fn set_top(&mut self, top: &str) -> Result<()> {
        Ok(self.0.set_top(parse(top)?)?)
    }

    #[wasm_bindgen(js_name = setSteps)]
    pub fn set_steps(&mut self, steps: &str) -> Result<()> {
        Ok(self.0.set_steps(parse(steps)?)?)
    }

    pub fn change(&mut self, change: &str) -> Result<()> {
        Change::parse(change)?.apply(self.0.optimizer_mut())
    }

    pub fn weights(&self, name: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.params().weights(name)?))
    }

    pub fn metrics(&self) -> Promise {
        fetch(self.0.metrics(), |metrics| {
            object([
                ("fvu", metrics.fvu.into()),
                ("auxiliaryLoss", metrics.auxiliary_loss.into()),
                ("dead", metrics.dead.into()),
                ("report", report(metrics.report)),
            ])
        })
    }

    pub fn checkpoint(&self) -> Promise {
        fetch(self.0.checkpoint(), |saved| bytes(saved.as_bytes()))
    }

    pub fn autoencoder(&self) -> Promise {
        let engine = self.0.params().engine().clone();
        fetch(self.0.autoencoder(), |model| Autoencoder {
            engine,
            model: model.into(),
            encoder: None,
        })
    }
}

impl Trainer {
    fn build(
        engine: &Engine,
        model: Option<&wgfuse::Autoencoder>,
        options: &str,
        sample: Option<Vec<f32>>,
    ) -> Result<Self> {
        let options: TrainerOptions = parse(options)?;
        let optimizer = options.optimizer.map(OptimizerOptions::builder).transpose()?;
        let width = options.width.or(model.map(wgfuse::Autoencoder::width)).unwrap_or(0);
        let sample = sample.as_ref().map(|rows| Matrix::new(rows, width)).transpose()?;
        let builder = with(wgfuse::Trainer::builder(), model, TrainerBuilder::start_from);
        let builder = with(builder, sample, TrainerBuilder::sample);
        let builder = with(builder, options.atoms, TrainerBuilder::atoms);
        let builder = with(builder, options.width, TrainerBuilder::width);
        let builder = with(builder, options.top, TrainerBuilder::top);
        let builder = with(builder, optimizer, TrainerBuilder::optimizer);
        let builder = with(builder, options.seed, TrainerBuilder::seed);
        let builder = with(builder, options.decoder_bias.as_deref(), TrainerBuilder::decoder_bias);
        let builder = with(builder, options.auxiliary_weight, TrainerBuilder::auxiliary_weight);
        let builder = with(builder, options.dead_after, TrainerBuilder::dead_after);
        Ok(Self(builder.build(&engine.0)?))
    }
}

#[wasm_bindgen]
pub struct Autoencoder {
    engine: wgfuse::Engine,
    model: Rc<wgfuse::Autoencoder>,
    /// Made when it is first needed.
    encoder: Option<Rc<wgfuse::Encoder>>,
}

#[wasm_bindgen]
impl Autoencoder {
    #[wasm_bindgen(constructor)]
    pub fn new(engine: &Engine, config: &[u8], weights: Vec<u8>) -> Result<Autoencoder> {
        let model = wgfuse::Autoencoder::from_files(config, weights)?.into();
        Ok(Self { engine: engine.0.clone(), model, encoder: None })
    }

    pub fn sizes(&self) -> Vec<usize> {
        vec![self.model.atoms(), self.model.width(), self.model.top()]
    }

    #[wasm_bindgen(js_name = centresRows)]
    pub fn centres_rows(&self) -> bool {
        self.model.centres_rows()
    }

    pub fn thresholds(&self) -> JsValue {
        self.model.thresholds().map(floats).into()
    }

    pub fn weights(&self) -> JsValue {
        object([
            ("encoderWeights", floats(self.model.encoder_weights())),
            ("encoderBias", floats(self.model.encoder_bias())),
            ("decoderWeights", floats(self.model.decoder_weights())),
            ("decoderBias", floats(self.model.decoder_bias())),
        ])
    }

    pub fn files(&self) -> Result<JsValue> {
        Ok(object(self.model.to_files()?.map(|(name, contents)| (name, bytes(&contents)))))
    }

    pub fn encode(&mut self, rows: Vec<f32>) -> Result<Promise> {
        let codes = self.codes(rows)?;
        Ok(promise(async {
            let codes = codes.await?;
            Ok(shortlists(&codes, js_sys::Uint32Array::from(codes.atoms()).into()))
        }))
    }

    pub fn reconstruct(&mut self, rows: Vec<f32>) -> Result<Promise> {
        let (codes, model) = (self.codes(rows)?, self.model.clone());
        Ok(promise(async move { Ok(floats(&model.decode(&codes.await?)?)) }))
    }
}

impl Autoencoder {
    fn codes(
        &mut self,
        rows: Vec<f32>,
    ) -> Result<impl Future<Output = Result<Shortlists>> + use<>> {
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => self.model.encoder(&self.engine)?.into(),
        };
        let (encoder, width) = (self.encoder.insert(encoder).clone(), self.model.width());
        Ok(async move { Ok(encoder.encode_async(Matrix::new(&rows, width)?).await?) })
    }
}
