//! Factorises an embedding into a narrow table and a projection, stepping only the rows of each
//! batch. It does so in f32 and then with everything in bf16, and compares the losses.
//!
//! `cargo run --release --example fit_embedding -- model.safetensors embeddings.word_embeddings.weight`

use std::error::Error;

use rayon::prelude::*;
use wgfuse::{
    ActiveRows, Adam, Engine, Optimizer, Params, Precision, Schedule, check::Random, io::ArrayFile,
};

const RANK: usize = 32;
const BATCH: usize = 1024;
const STEPS: u64 = 2000;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, name] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: fit_embedding MODEL.safetensors TENSOR".into());
    };
    let file = ArrayFile::open(path)?;
    let array = file.get(Some(name))?;
    let &[(1..), width @ (1..)] = array.shape() else { return Err("it is not a matrix".into()) };
    let goal = array.to_f32()?;
    let goal = Vec::from_iter(goal.chunks(width));

    let [full, half] = [Precision::F32, Precision::Bf16].map(|precision| fit(&goal, precision));
    let (full, half) = (full?, half?);
    println!("share of the squares left unexplained: {full:.5} in f32, {half:.5} in bf16");
    println!("bf16 differs by {:+.2}%", 100.0 * (half / full - 1.0));
    Ok(())
}

fn fit(goal: &[&[f32]], precision: Precision) -> wgfuse::Result<f32> {
    let (count, width, mut random) = (goal.len(), goal[0].len(), Random::new(0));
    let tensors = Params::builder().weight_precision(precision).gradient_precision(precision);
    let tensors = tensors.add("table", [count, RANK]).add("projection", [RANK, width]);
    let mut params = tensors.build(&Engine::auto()?)?;
    let [table, projection] = [params.weights("table")?, params.weights("projection")?];
    projection.write(&Vec::from_iter(random.normal(RANK * width).iter().map(|x| 0.05 * x)))?;

    let adam = Optimizer::builder(Adam::new(1e-3)).group(
        "table",
        ["table"],
        Adam::new(1e-2).eps_hat(true),
    );
    let mut adam = adam.state("default", precision).state("table", precision).build(&params)?;
    for step in 0..STEPS {
        let first = step as usize * BATCH;
        let rows = Vec::from_iter((first..first + BATCH).map(|at| (at * 7919 % count) as u32));
        let (codes, basis) = (table.read().wait()?, projection.read().wait()?);
        let code = |row: u32| &codes[row as usize * RANK..][..RANK];
        let errors: Vec<_> =
            rows.par_iter().map(|&row| error(code(row), &basis, goal[row as usize])).collect();

        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let of_codes: Vec<_> = errors
            .par_iter()
            .flat_map_iter(|error| basis.chunks(width).map(|axis| dot(axis, error)))
            .collect();
        let mut of_basis = vec![0.0; RANK * width];
        for (&row, error) in rows.iter().zip(&errors) {
            of_basis.chunks_mut(width).zip(code(row)).for_each(|(sum, &x)| add(sum, x, error));
        }

        params.gradient("projection")?.write(&of_basis)?;
        adam.set_lr_factor(Schedule::cosine(STEPS).factor(step))?;
        adam.step_rows(&mut params, &ActiveRows::new().indices("table", &rows, &of_codes))?;
    }

    let (codes, basis) = (table.read().wait()?, projection.read().wait()?);
    let squares = |values: &[f32]| values.iter().map(|x| x * x).sum::<f32>();
    let left = codes.chunks(RANK).zip(goal).map(|(code, goal)| squares(&error(code, &basis, goal)));
    Ok(left.sum::<f32>() / goal.iter().map(|row| squares(row)).sum::<f32>())
}

/// What a code stands for, less its goal.
fn error(code: &[f32], basis: &[f32], goal: &[f32]) -> Vec<f32> {
    let mut error = Vec::from_iter(goal.iter().map(|x| -x));
    code.iter().zip(basis.chunks(goal.len())).for_each(|(&x, axis)| add(&mut error, x, axis));
    error
}

fn add(sum: &mut [f32], factor: f32, values: &[f32]) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
