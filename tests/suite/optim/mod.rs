mod buffers;
mod checkpoints;
mod compact;
mod edits;
mod guard;
mod halves;
mod layout;
mod options;
mod recording;
mod rules;
mod state;
mod stateless;

use wgfuse::{
    AdaGrad, Adam, AdamW, Engine, Lamb, Lion, Optimizer, OptimizerBuilder, Params, Result, RmsProp,
    Rule, Sgd, check::Random,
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
        let declared = shapes
            .iter()
            .enumerate()
            .fold(Params::builder(), |all, (i, shape)| all.add(i.to_string(), &**shape));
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

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a checkpoint of {} bytes", self.0.len())
    }
}
