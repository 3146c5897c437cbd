//! 100,000 steps leak nothing. It has a process to itself, so that nothing else allocates.

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use peak_alloc::PeakAlloc;
use wgfuse::{AdamW, BackendKind, Engine, Error, Optimizer, Params};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const STEPS: usize = 100_000;

/// Bytes on Rust's heap; and on Linux all that is resident, which includes a software driver's.
fn usage() -> [usize; 2] {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).map_or(0, |pages| pages.parse().unwrap());
    [HEAP.current_usage(), 4096 * pages]
}

fn steps_leak_nothing(kind: BackendKind) -> Result<Completion, Failed> {
    let engine = match Engine::builder().backend(kind).build() {
        Err(Error::Unavailable(reason)) if std::env::var_os("WGFUSE_REQUIRE_GPU").is_none() => {
            return Ok(Completion::ignored_with(reason));
        }
        engine => engine?,
    };
    assert_eq!(engine.backend(), kind);
    let mut params = Params::builder().add("w", [8]).build(&engine)?;
    let mut adamw = Optimizer::builder(AdamW::new(1e-3)).build(&params)?;
    let mut run = |steps: usize| {
        for step in 1..=steps {
            adamw.set_lr_factor(1.0 / step as f64)?;
            adamw.step(&mut params)?;
            if step % 100 == 0 {
                drop(adamw.report());
                engine.wait()?;
            }
        }
        adamw.report().wait().map(|report| (report.applied as usize, usage()))
    };
    let ((first, before), (all, after)) = (run(2000)?, run(STEPS)?);
    assert_eq!(all - first, STEPS);
    // A leak of one word a step would break the first, and of the smallest block the second.
    assert!(after[0] < before[0] + 4 * STEPS, "the heap grew from {before:?} to {after:?}");
    assert!(after[1] < before[1] + 32 * STEPS, "the process grew from {before:?} to {after:?}");
    Ok(Completion::Completed)
}

fn main() {
    let trials = [BackendKind::Cpu, BackendKind::Wgpu].map(|kind| {
        Trial::ignorable_test(format!("{kind}_steps_leak_nothing"), move || {
            steps_leak_nothing(kind)
        })
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into()).exit();
}
