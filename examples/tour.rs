//! Both hot loops on made-up data: AdamW pulls a dictionary towards hidden atoms, and the scorer,
//! reading the very same memory, says how many of those it can now find.
//!
//! `cargo run --release --example tour` needs no GPU. `WGFUSE_BACKEND=wgpu` insists on one.

use wgfuse::{
    AdamW, Dictionary, Engine, Matrix, Optimizer, Params, Result, Schedule, Scorer, check::Random,
};

const ATOMS: usize = 4096;
const WIDTH: usize = 64;
const PROBES: usize = 256;
const STEPS: u64 = 60;

fn main() -> Result<()> {
    let engine = Engine::auto()?;
    println!("on {engine}");

    let mut random = Random::new(0);
    let hidden = random.normal(ATOMS * WIDTH);
    let mut params = Params::builder().add("atoms", [ATOMS, WIDTH]).build(&engine)?;
    let (weights, gradient) = (params.weights("atoms")?, params.gradient("atoms")?);
    weights.write(&random.normal(ATOMS * WIDTH))?;

    let mut adamw = Optimizer::builder(AdamW::new(0.05)).skip_non_finite(true).build(&params)?;
    let dictionary = Dictionary::over(&weights).cosine(true).build(&engine)?;
    let probes = Matrix::new(&hidden, WIDTH)?.slice(0..PROBES)?;

    for step in 0..=STEPS {
        // The gradient of half the squared distance. On a GPU, your own shader would write it.
        let errors = weights.read().wait()?.into_iter().zip(&hidden).map(|(w, hidden)| w - hidden);
        gradient.write(&errors.collect::<Vec<_>>())?;
        adamw.set_lr_factor(Schedule::cosine(2 * STEPS).warm_up(10).factor(step))?;
        adamw.step(&mut params)?;

        if step % 10 == 0 {
            let best = Scorer::by_value(1).search(&dictionary, probes)?;
            let found = (0..).zip(best.atoms()).filter(|(probe, atom)| probe == *atom).count();
            let norm = adamw.report().wait()?.gradient_norm.unwrap_or_default();
            println!(
                "step {step:>2}: gradient norm {norm:>5.1}, {found:>3} of {PROBES} atoms found"
            );
        }
    }
    Ok(())
}
