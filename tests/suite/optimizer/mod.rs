mod active_rows;
mod averages;
mod bf16_weights;
mod buffers;
mod checkpoints;
mod columns;
mod compact;
mod edits;
mod fixed_point;
mod guard;
mod halves;
mod layout;
mod muon;
mod options;
mod own_passes;
mod prepared;
mod recording;
mod resets;
mod rounding;
mod rules;
mod state;
mod stateless;

use safetensors::SafeTensors;
use serde_json::Value;
use wgfuse::{
    AdaGrad, Adam, AdamW, Engine, Lamb, Lion, Optimizer, OptimizerBuilder, Params, ParamsBuilder,
    Precision, Result, RmsProp, Rule, Sgd, Tensor, check::Random,
};

use crate::rig::{Test, assert_close_at_scale};

pub const TESTS: &[&[Test]] = &[
    rules::TESTS,
    guard::TESTS,
    options::TESTS,
    state::TESTS,
    recording::TESTS,
    buffers::TESTS,
    edits::TESTS,
    stateless::TESTS,
    checkpoints::TESTS,
    layout::TESTS,
    compact::TESTS,
    halves::TESTS,
    bf16_weights::TESTS,
    rounding::TESTS,
    averages::TESTS,
    active_rows::TESTS,
    resets::TESTS,
    prepared::TESTS,
    columns::TESTS,
    fixed_point::TESTS,
    own_passes::TESTS,
    muon::TESTS,
];

/// One of each kernel.
fn every_rule() -> [Rule; 10] {
    [
        AdamW::new(0.01).into(),
        Adam::new(0.01).amsgrad(true).into(),
        Sgd::new(0.01).into(),
        Sgd::new(0.01).momentum(0.9).dampening(0.5).into(),
        AdaGrad::new(0.01).initial_accumulator_value(0.1).into(),
        Lamb::new(0.01).into(),
        RmsProp::new(0.001).into(),
        RmsProp::new(0.001).centered(true).into(),
        RmsProp::new(0.001).momentum(0.5).centered(true).into(),
        Lion::new(0.01).betas((0.75, 0.5)).weight_decay(0.1).into(),
    ]
}

fn in_precisions(weights: Precision, gradient: Precision) -> ParamsBuilder {
    Params::builder().weight_precision(weights).gradient_precision(gradient)
}

fn mean(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64
}

/// A tensor that holds these words, as a shader would have written them.
fn words(engine: &Engine, words: impl IntoIterator<Item = u32>) -> Result<Tensor> {
    let values = Vec::from_iter(words.into_iter().map(f32::from_bits));
    let tensor = Tensor::zeros(engine, "words", [values.len()])?;
    tensor.write(&values).map(|()| tensor)
}

pub fn ones(lens: &[usize]) -> Vec<Vec<f32>> {
    lens.iter().map(|&len| vec![1.0; len]).collect()
}

fn random(seed: u64, lens: &[usize]) -> Vec<Vec<f32>> {
    let mut random = Random::new(seed);
    lens.iter().map(|&len| random.normal(len)).collect()
}

/// For weights after a few steps, which add up to about 0.1. A weight that ends near 0 is what is
/// left when those cancel its starting value.
#[track_caller]
fn assert_weights_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_close_at_scale(got, want, tolerance, 0.1);
}

/// A model and its optimizer.
pub struct Run {
    pub params: Params,
    pub optimizer: Optimizer,
}

impl Run {
    /// Tensors named "0", "1" and so on, with these weights.
    pub fn new(
        engine: &Engine,
        weights: &[impl AsRef<[f32]>],
        optimizer: OptimizerBuilder,
    ) -> Result<Self> {
        let shapes: Vec<_> = weights.iter().map(|weights| vec![weights.as_ref().len()]).collect();
        Self::shaped(engine, &shapes, weights, optimizer)
    }

    fn shaped(
        engine: &Engine,
        shapes: &[Vec<usize>],
        weights: &[impl AsRef<[f32]>],
        optimizer: OptimizerBuilder,
    ) -> Result<Self> {
        Self::declared(engine, (Params::builder(), shapes), weights, optimizer)
    }

    /// With the precisions that `tensors` has been given.
    fn declared(
        engine: &Engine,
        (tensors, shapes): (ParamsBuilder, &[Vec<usize>]),
        weights: &[impl AsRef<[f32]>],
        optimizer: OptimizerBuilder,
    ) -> Result<Self> {
        let declared = shapes
            .iter()
            .enumerate()
            .fold(tensors, |all, (i, shape)| all.add(i.to_string(), &**shape));
        let params = declared.build(engine)?;
        for (index, weights) in weights.iter().enumerate() {
            params.weights(&index.to_string())?.write(weights.as_ref())?;
        }
        Ok(Self { optimizer: optimizer.build(&params)?, params })
    }

    fn set_gradients(&self, gradients: &[impl AsRef<[f32]>]) -> Result<()> {
        let mut gradients = gradients.iter().enumerate();
        gradients.try_for_each(|(index, gradient)| {
            self.params.gradient(&index.to_string())?.write(gradient.as_ref())
        })
    }

    pub fn step(&mut self, gradients: &[impl AsRef<[f32]>]) -> Result<()> {
        self.set_gradients(gradients)?;
        self.optimizer.step(&mut self.params)
    }

    fn repeat(&mut self, gradients: &[impl AsRef<[f32]>], steps: usize) -> Result<()> {
        self.set_gradients(gradients)?;
        (0..steps).try_for_each(|_| self.optimizer.step(&mut self.params))
    }

    /// A step on random gradients for each seed.
    fn train(&mut self, seeds: std::ops::Range<u64>) -> Result<&mut Self> {
        let lens =
            self.collect(|name| Ok(vec![self.params.weights(name)?.shape().iter().product()]))?;
        seeds.into_iter().try_for_each(|seed| self.step(&random(seed, &lens)))?;
        Ok(self)
    }

    /// Something of each tensor, in the order of their names, end to end.
    fn collect<T: Clone>(&self, read: impl Fn(&str) -> Result<Vec<T>>) -> Result<Vec<T>> {
        let mut names: Vec<_> = self.params.tensors().map(|(name, _)| name).collect();
        names.sort_by_key(|name| (name.len(), *name));
        Ok(names.into_iter().map(read).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn weights(&self) -> Result<Vec<f32>> {
        self.collect(|name| self.params.weights(name)?.read().wait())
    }

    fn gradients(&self) -> Result<Vec<f32>> {
        self.collect(|name| self.params.gradient(name)?.read().wait())
    }

    fn moments(&self, moment: &str) -> Result<Vec<f32>> {
        self.collect(|name| self.optimizer.read_moment(name, moment).wait())
    }

    fn averages(&self) -> Result<Vec<f32>> {
        self.collect(|name| self.optimizer.read_average(name).wait())
    }

    fn counts(&self) -> Result<Vec<u64>> {
        self.collect(|name| Ok(vec![self.optimizer.read_step_count(name).wait()?]))
    }

    /// Everything that the run remembers, to compare.
    fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot(self.optimizer.checkpoint(&self.params).wait()?.as_bytes().to_vec()))
    }
}

#[derive(PartialEq)]
struct Snapshot(Vec<u8>);

impl Snapshot {
    /// It has every tensor and every setting of a file, whatever later versions have added.
    #[track_caller]
    fn assert_holds(&self, file: &[u8]) {
        fn holds(new: &Value, old: &Value) -> bool {
            match old {
                Value::Object(old) => {
                    old.iter().all(|(key, old)| key == "version" || holds(&new[key], old))
                }
                Value::Array(old) => old.iter().enumerate().all(|(at, old)| holds(&new[at], old)),
                _ => new == old,
            }
        }
        let [new, old] = [&self.0[..], file].map(|bytes| {
            let text =
                &SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone().unwrap()["wgfuse"];
            (serde_json::from_str::<Value>(text).unwrap(), SafeTensors::deserialize(bytes).unwrap())
        });
        assert!(holds(&new.0, &old.0), "{} lacks some of {}", new.0, old.0);
        assert_eq!(new.1.len(), old.1.len());
        for (name, tensor) in old.1.iter().filter(|&(name, _)| name != "crc32") {
            assert!(new.1.tensor(name).unwrap() == tensor, "{name}");
        }
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a checkpoint of {} bytes", self.0.len())
    }
}
