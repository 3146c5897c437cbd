//! Steps, searches, writes and training leak nothing, and files are streamed. It has a process to
//! itself, so that nothing else allocates.

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use peak_alloc::PeakAlloc;
use wgfuse::{
    AdamW, Autoencoder, BackendKind, CheckpointFile, Dictionary, Engine, EngineBuilder, Error,
    Matrix, Optimizer, Params, ProductKernel, Profile, Result, Scorer, Tensor, Trainer,
    check::Random,
};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Bytes on Rust's heap; and on Linux all that is resident, which includes a software driver's.
fn usage() -> [usize; 2] {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).map_or(0, |pages| pages.parse().unwrap());
    [HEAP.current_usage(), 4096 * pages]
}

/// Once `work` has warmed up, `calls` more may add less than `slack` bytes each to those two.
fn assert_flat(
    engine: &Engine,
    (calls, slack): (usize, [usize; 2]),
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    let mut run = |calls: usize| {
        (1..=calls).try_for_each(&mut work).and_then(|()| engine.wait()).map(|()| usage())
    };
    let (before, after) = (run((calls / 50).max(20))?, run(calls)?);
    assert!(after[0] < before[0] + slack[0] * calls, "the heap grew: {before:?}, {after:?}");
    assert!(after[1] < before[1] + slack[1] * calls, "the process grew: {before:?}, {after:?}");
    Ok(())
}

fn steps(engine: &Engine) -> Result<()> {
    let mut params = Params::builder().add("w", [8]).build(engine)?;
    let mut adamw = Optimizer::builder(AdamW::new(1e-3)).build(&params)?;
    // In the long run, a leak of one word a step would break the first bound, and a leak of the
    // smallest block the second. The short run is as strict only on Rust's heap.
    let (steps, slack) = match std::env::var_os("WGFUSE_EXHAUSTIVE") {
        Some(_) => (100_000, [4, 32]),
        None => (5000, [4, 1000]),
    };
    assert_flat(engine, (steps, slack), |step| {
        adamw.set_lr_factor(1.0 / step as f64)?;
        adamw.step(&mut params)?;
        if step % 100 == 0 {
            drop(adamw.report());
            engine.wait()?;
        }
        Ok(())
    })?;
    assert_eq!(adamw.report().wait()?.applied, (steps + steps / 50) as u64);
    Ok(())
}

/// Enough to show a bind group that is kept for good, or a shader that is compiled at every call.
const FEWER: (usize, [usize; 2]) = (200, [64, 20_000]);

/// One row comes first, since a driver may specialise a kernel for the first sizes that it sees.
fn searches(engine: &Engine) -> Result<()> {
    let values = Random::new(0).normal(1100 * 16);
    let atoms = Matrix::new(&values, 16)?;
    let dictionary = Dictionary::builder(atoms).cosine(true).build(engine)?;
    let search = |rows, top| Scorer::by_value(top).search(&dictionary, atoms.slice(0..rows)?);
    assert_flat(engine, FEWER, |_| search(1, 3).map(drop))?;
    assert_flat(engine, FEWER, |_| search(9, 1).map(drop))?;
    assert_flat(engine, (60, [128, 50_000]), |_| search(70, 1).map(drop))?;
    for (rows, top) in [(9, 1), (12, 2)] {
        let screened = Scorer::by_value(top).tile(rows, 1100);
        assert_flat(engine, (60, [128, 50_000]), |_| {
            screened.search(&dictionary, atoms.slice(0..rows)?).map(drop)
        })?;
    }
    // No call is like any of the last few, so whatever they cached must be let go. The turnover
    // doubles the cache's hash tables once, at a random moment, which a short run takes for a leak.
    assert_flat(engine, (800, FEWER.1), |call| search(1, 40 - call % 20).map(drop))
}

fn training(engine: &Engine) -> Result<()> {
    let values = Random::new(0).normal(4 * 8);
    let builder = Trainer::builder().atoms(20).width(8).top(1).auxiliary_weight(0.1);
    let mut trainer = builder.dead_after(8).build(engine)?;
    assert_flat(engine, FEWER, |_| {
        trainer.step(Matrix::new(&values, 8)?)?;
        trainer.metrics().wait().map(drop)
    })?;
    assert_eq!(trainer.metrics().wait()?.report.applied, 220);
    Ok(())
}

/// With nothing between them that would submit.
fn writes(engine: &Engine) -> Result<()> {
    let values = Random::new(0).normal(1100 * 16);
    let atoms = Matrix::new(&values, 16)?;
    let (tensor, mut dictionary) =
        (Tensor::zeros(engine, "x", [1100, 16])?, Dictionary::new(engine, atoms)?);
    let before = usage()[1];
    for _ in 0..4000 {
        tensor.write(&values)?;
        dictionary.update(0, atoms)?;
    }
    let grown = usage()[1].saturating_sub(before);
    assert!(grown < 250 << 20, "{grown} of the 563 MB that were written are held");
    Ok(())
}

fn files(engine: &Engine) -> Result<()> {
    const TENTH: usize = 32 * 16_384 * 256 / 10;
    let trainer = Trainer::builder().atoms(16_384).width(256).top(1).build(engine)?;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let extra = || {
        let bytes = HEAP.peak_usage() - HEAP.current_usage();
        HEAP.reset_peak_usage();
        bytes
    };
    extra();
    trainer.save(&path, &[("key", "text")])?;
    trainer.save_autoencoder(&folder)?;
    assert!(extra() < TENTH, "in saving");
    let resumed = Trainer::from_file(engine, &CheckpointFile::open(&path)?)?;
    assert!(extra() < TENTH, "in loading");
    assert_eq!(resumed.autoencoder().wait()?, Autoencoder::open(&folder)?);
    Ok(())
}

type Workload = (&'static str, fn(&Engine) -> Result<()>);

fn trial(kind: BackendKind, profile: Profile, (name, work): Workload) -> Trial {
    let name = format!("{kind}_{profile:?}_{name}_leak_nothing").to_lowercase();
    Trial::ignorable_test(name, move || -> Result<_, Failed> {
        let builder = Engine::builder().backend(kind).profile(profile);
        let tallest = (profile == Profile::Hardware).then_some(ProductKernel::Tiles128);
        let engine = match tallest.into_iter().fold(builder, EngineBuilder::product_kernel).build()
        {
            Err(Error::Unavailable(reason)) if std::env::var_os("WGFUSE_REQUIRE_GPU").is_none() => {
                return Ok(Completion::ignored_with(reason));
            }
            engine => engine?,
        };
        assert_eq!(engine.backend(), kind);
        work(&engine)?;
        Ok(Completion::Completed)
    })
}

fn main() {
    let all: [Workload; 5] = [
        ("writes", writes),
        ("files", files),
        ("steps", steps),
        ("searches", searches),
        ("training", training),
    ];
    let trials = [
        (BackendKind::Cpu, Profile::Software, &all[..]),
        (BackendKind::Wgpu, Profile::Software, &all),
        (BackendKind::Wgpu, Profile::Hardware, &all[3..]),
    ];
    let trials = trials.into_iter().flat_map(|(kind, profile, workloads)| {
        workloads.iter().map(move |&workload| trial(kind, profile, workload))
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit();
}
