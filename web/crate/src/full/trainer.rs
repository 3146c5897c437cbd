use js_sys::Promise;
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{Architecture, Checkpoint, Matrix, TrainerBuilder, Verdict};

use super::{
    autoencoder::Autoencoder,
    optimizer::report,
    options::{Change, OptimizerOptions},
};
use crate::{
    Result,
    arguments::{parse, with},
    bytes,
    engine::Engine,
    fetch, object,
    tensor::Tensor,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TrainerOptions {
    atoms: Option<usize>,
    width: Option<usize>,
    top: Option<usize>,
    architecture: Option<Architecture>,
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
        fetch(self.0.autoencoder(), move |model| Autoencoder::on(&engine, model))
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
        let builder = with(builder, options.architecture, TrainerBuilder::architecture);
        let builder = with(builder, optimizer, TrainerBuilder::optimizer);
        let builder = with(builder, options.seed, TrainerBuilder::seed);
        let builder = with(builder, options.decoder_bias.as_deref(), TrainerBuilder::decoder_bias);
        let builder = with(builder, options.auxiliary_weight, TrainerBuilder::auxiliary_weight);
        let builder = with(builder, options.dead_after, TrainerBuilder::dead_after);
        Ok(Self(builder.build(&engine.0)?))
    }
}

#[wasm_bindgen]
pub struct Guard(wgfuse::Guard);

#[wasm_bindgen]
impl Guard {
    #[wasm_bindgen(constructor)]
    pub fn new(patience: &str) -> Result<Guard> {
        Ok(Self(wgfuse::Guard::new(parse(patience)?)))
    }

    pub fn judge(&mut self, steps: &str, fvu: f64) -> Result<String> {
        Ok(match self.0.judge(parse(steps)?, fvu) {
            Verdict::Good => "good",
            Verdict::Diverged => "diverged",
            _ => "worse",
        }
        .into())
    }

    #[wasm_bindgen(js_name = forgetBest)]
    pub fn forget_best(&mut self) {
        self.0.forget_best();
    }
}
