//! Under load, everything goes on making progress.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use wgfuse::{Dictionary, Matrix, Optimizer, Params, Result, Scorer, Sgd, check::Random};

use crate::rig::Rig;

suite! {
    Cpu: [searches_do_not_starve_a_step,],
    Host: [each_of_many_groups_is_found_by_name,],
}

fn searches_do_not_starve_a_step(rig: &Rig) -> Result<()> {
    const STEPS: u64 = 10;
    /// If turns are taken, a few searches fit between two steps.
    const PATIENCE: usize = 3000;
    let values = Random::new(0).normal(2000 * 16);
    let mut params = Params::builder().add("w", [2000, 16]).build(rig.engine())?;
    params.weights("w")?.write(&values)?;
    let mut sgd = Optimizer::builder(Sgd::new(0.1)).build(&params)?;
    let dictionary = Dictionary::over(&params.weights("w")?).build(rig.engine())?;
    let rows = Matrix::new(&values[..256 * 16], 16)?;

    // In the smaller pool, no worker is left free to help the others.
    for threads in [5, 8] {
        let (searches, done) = (AtomicUsize::new(0), AtomicBool::new(false));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|_| {
                    while !done.load(Relaxed) && searches.fetch_add(1, Relaxed) < PATIENCE {
                        Scorer::by_value(4).search(&dictionary, rows).unwrap();
                    }
                });
            }
            // Each step waits until searches have begun again, so they are not starved either.
            let stepped = (0..STEPS).try_for_each(|_| {
                let enough = (searches.load(Relaxed) + 5).min(PATIENCE);
                while searches.load(Relaxed) < enough {
                    std::thread::yield_now();
                }
                sgd.step(&mut params)
            });
            done.store(true, Relaxed);
            stepped
        })?;
        assert!(searches.into_inner() < PATIENCE, "the steps waited for all the searches");
    }
    assert_eq!(sgd.report().wait()?.applied, 2 * STEPS);
    Ok(())
}

/// So many that a search of the list for each would hold up the whole suite.
fn each_of_many_groups_is_found_by_name(rig: &Rig) -> Result<()> {
    let names = Vec::from_iter((0..50_000).map(|index| index.to_string()));
    let declared = names.iter().fold(Params::builder(), |all, name| all.add(name, [1]));
    let mut params = declared.build(rig.engine())?;
    let builder = Optimizer::builder(Sgd::new(1.0));
    let builder = names.iter().fold(builder, |all, name| all.group(name, [name], Sgd::new(1.0)));
    let mut sgd = builder.build(&params)?;
    let checkpoint = sgd.checkpoint(&params).wait()?;
    sgd.load(&mut params, &checkpoint)?;
    for (lr, name) in (0..).zip(&names) {
        sgd.set_lr(name, f64::from(lr))?;
        params.gradient(name)?.write(&[-1.0])?;
    }
    sgd.step(&mut params)?;
    for (lr, name) in (0..).zip(&names) {
        assert_eq!(params.weights(name)?.read().wait()?, [lr as f32]);
    }
    Ok(())
}
