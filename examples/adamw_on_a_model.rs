//! Takes AdamW steps over every floating-point tensor of a safetensors file, on wgpu and on the
//! CPU, and holds both to the reference.
//!
//! `cargo run --release --example adamw_on_a_model -- model.safetensors`

use std::{error::Error, time::Instant};

use wgfuse::{AdamW, BackendKind, Engine, Optimizer, Params, check::Random, io::ArrayFile};

const STEPS: usize = 5;
const LR: f64 = 1e-3;
/// Weights, gradient and two moments are read, and all but the gradient written.
const BYTES_PER_ELEMENT: f64 = 28.0;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: adamw_on_a_model MODEL.safetensors")?;
    let file = ArrayFile::open(path)?;
    let want = train(&Engine::reference(), &file)?;

    for kind in [BackendKind::Cpu, BackendKind::Wgpu] {
        let got = train(&Engine::builder().backend(kind).build()?, &file)?;
        let mut worst = 0.0_f64;
        for (name, want) in want.tensors().map(|(name, _)| (name, want.weights(name))) {
            for (got, want) in
                got.weights(name)?.read().wait()?.into_iter().zip(want?.read().wait()?)
            {
                // The bound of docs/accuracy.md. Under a steady gradient, a weight moves by lr a step.
                let moved = STEPS as f64 * LR;
                let bound = STEPS as f64
                    * ((f64::from(want.abs()) + moved) / 2_f64.powi(22) + moved / 2_f64.powi(17));
                let share = f64::from((got - want).abs()) / bound;
                if share.is_nan() || share > if kind == BackendKind::Cpu { 0.0 } else { 1.0 } {
                    return Err(format!("{name:?} has {got} where the reference has {want}").into());
                }
                worst = worst.max(share);
            }
        }
        println!(
            "  agrees with the reference: the largest difference is {:.0}% of the bound",
            100.0 * worst
        );
    }
    Ok(())
}

fn train(engine: &Engine, file: &ArrayFile) -> wgfuse::Result<Params> {
    // Real checkpoints mix in integer tensors, which `get` refuses.
    let arrays: Vec<_> =
        file.names().filter_map(|name| Some((name, file.get(Some(name)).ok()?))).collect();
    let declared =
        arrays.iter().fold(Params::builder(), |all, (name, array)| all.add(*name, array.shape()));
    let (mut params, mut random, mut elements) = (declared.build(engine)?, Random::new(0), 0);
    for (name, array) in &arrays {
        let weights = array.to_f32()?;
        params.weights(name)?.write(&weights)?;
        params.gradient(name)?.write(&random.normal(weights.len()))?;
        elements += weights.len();
    }

    let mut adamw = Optimizer::builder(AdamW::new(LR)).build(&params)?;
    let (before, mut seconds) = (engine.counters(), Vec::new());
    for _ in 0..STEPS {
        let start = Instant::now();
        adamw.step(&mut params)?;
        engine.wait()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);

    let (median, after) = (seconds[STEPS / 2], engine.counters());
    println!(
        "{engine}\n  {} tensors, {elements} elements: {:.0} ms a step, {:.1} GB/s, \
         {} dispatches ({} update)",
        arrays.len(),
        1e3 * median,
        BYTES_PER_ELEMENT * elements as f64 / median / 1e9,
        (after.dispatches - before.dispatches) / STEPS as u64,
        (after.update_dispatches - before.update_dispatches) / STEPS as u64,
    );
    Ok(params)
}
