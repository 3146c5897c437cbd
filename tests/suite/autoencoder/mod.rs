mod batch_top;
mod folders;
mod gradients;
mod models;
mod runs;
mod starts;
mod streams;
mod transcoders;

use wgfuse::{
    Autoencoder, Engine, Matrix, Optimizer, Result, Sgd, Trainer, TrainerBuilder, check::Random,
};

use crate::rig::Test;

pub const TESTS: &[&[Test]] = &[
    batch_top::TESTS,
    folders::TESTS,
    gradients::TESTS,
    models::TESTS,
    runs::TESTS,
    starts::TESTS,
    streams::TESTS,
    transcoders::TESTS,
];

const LAYERS: [&str; 4] = ["encoder.weight", "encoder.bias", "W_dec", "b_dec"];

fn sized<'a>(atoms: usize, width: usize, top: usize) -> TrainerBuilder<'a> {
    Trainer::builder().atoms(atoms).width(width).top(top)
}

/// A trainer that only computes gradients.
fn still(model: &Autoencoder) -> TrainerBuilder<'_> {
    Trainer::builder().start_from(model).optimizer(Optimizer::builder(Sgd::new(0.0)))
}

fn step(trainer: &mut Trainer, batch: &[f32]) -> Result<()> {
    let width = trainer.params().weights("b_dec")?.shape()[0];
    trainer.step(Matrix::new(batch, width)?)
}

/// A step on `len` random numbers for each seed.
fn train(trainer: &mut Trainer, len: usize, seeds: std::ops::Range<u64>) -> Result<()> {
    seeds.into_iter().try_for_each(|seed| step(trainer, &Random::new(seed).normal(len)))
}

fn weights(trainer: &Trainer) -> Result<Vec<Vec<f32>>> {
    LAYERS.iter().map(|name| trainer.params().weights(name)?.read().wait()).collect()
}

fn gradients(trainer: &Trainer) -> Result<Vec<Vec<f32>>> {
    LAYERS.iter().map(|name| trainer.params().gradient(name)?.read().wait()).collect()
}

fn kill(trainer: &Trainer, dead: impl Fn(usize) -> bool) -> Result<()> {
    let patience = trainer.params().weights("patience")?;
    patience
        .write(&Vec::from_iter((0..patience.shape()[0]).map(|k| if dead(k) { 0.0 } else { 1e6 })))
}

fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|x| x * x).sum::<f32>().sqrt()
}

/// Rows that each mix two of `atoms`.
fn planted_rows(random: &mut Random, atoms: &[f32], width: usize, rows: usize) -> Vec<f32> {
    let count = atoms.len() / width;
    let mut batch = vec![3.0; rows * width];
    for row in batch.chunks_mut(width) {
        for pair in random.integers(4, 255).chunks(2) {
            let atom = &atoms[(pair[0] + 255.0) as usize % count * width..];
            row.iter_mut().zip(atom).for_each(|(x, d)| *x += (1.0 + pair[1] / 512.0) * d);
        }
    }
    batch
}

fn rebuilt(engine: &Engine, model: &Autoencoder, rows: &[f32]) -> Result<Vec<f32>> {
    model.decode(&model.encoder(engine)?.encode(Matrix::new(rows, model.width())?)?)
}

fn snapshot(trainer: &Trainer) -> Result<Vec<u8>> {
    Ok(trainer.checkpoint().wait()?.as_bytes().to_vec())
}
