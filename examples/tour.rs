//! An optimizer and a search working on the same memory. AdamW pulls random vectors towards hidden
//! targets. Every ten steps, a nearest-neighbour search counts the targets whose best match is the
//! vector that is learning them.
//!
//! Run it with `cargo run --release --example tour`. It uses a GPU if there is one, and otherwise
//! the CPU. `WGFUSE_BACKEND=wgpu` insists on the shaders, even on a software adapter.

use wgfuse::{
    AdamW, BackendKind, Dictionary, Engine, Matrix, Optimizer, Params, Result, Schedule,
    check::Random,
};

const ATOMS: usize = 4096;
const WIDTH: usize = 64;
const QUERIES: usize = 256;
const STEPS: u64 = 60;

fn main() -> Result<()> {
    let engine = Engine::auto()?;
    match engine.backend() {
        BackendKind::Wgpu | BackendKind::Cuda => println!("Running on {engine}."),
        _ => println!("No GPU is in use, so this runs on the CPU: {engine}."),
    }

    let mut random = Random::new(0);
    let targets = random.normal(ATOMS * WIDTH);
    let mut params = Params::builder().add("atoms", [ATOMS, WIDTH]).build(&engine)?;
    let (weights, gradient) = (params.weights("atoms")?, params.gradient("atoms")?);
    weights.write(&random.normal(ATOMS * WIDTH))?;

    let mut adamw = Optimizer::builder(AdamW::new(0.05)).skip_non_finite(true).build(&params)?;
    // The dictionary reads the weights in place, so each search sees their latest values.
    let dictionary = Dictionary::over(&weights).cosine(true).build(&engine)?;
    let queries = Matrix::new(&targets, WIDTH)?.slice(0..QUERIES)?;

    for step in 0..=STEPS {
        // The gradient of half the squared distance. On a GPU, your own shader would write it.
        let errors = weights.read().wait()?.into_iter().zip(&targets).map(|(w, target)| w - target);
        gradient.write(&errors.collect::<Vec<_>>())?;
        adamw.set_lr_factor(Schedule::cosine(2 * STEPS).warm_up(10).factor(step))?;
        adamw.step(&mut params)?;

        if step % 10 == 0 {
            let best = dictionary.search(queries, 1)?;
            let found = (0..).zip(best.atoms()).filter(|(query, atom)| query == *atom).count();
            let norm = adamw.report().wait()?.gradient_norm.unwrap_or_default();
            println!(
                "step {step:>2}: gradient norm {norm:>5.1}, {found:>3} of {QUERIES} targets found"
            );
        }
    }
    Ok(())
}
