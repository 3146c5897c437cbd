//! Whatever goes wrong is an error: never a panic, a hang or an old result.

use wgfuse::{
    Dictionary, Engine, Lamb, Matrix, Optimizer, Params, Result, Scorer, Sgd, Tensor, Trainer,
};

use crate::{
    gpu,
    optimizer::{Run, ones},
    rig::Rig,
};

suite! {
    Any: [absurd_sizes_are_errors,],
    Host: [what_the_machine_cannot_hold_is_refused_with_its_size,],
    Wgpu: [
        a_destroyed_device_gives_errors,
        a_readback_that_loses_its_device_is_right_or_an_error,
        a_destroyed_buffer_gives_errors_and_the_engine_goes_on,
    ],
}

fn absurd_sizes_are_errors(rig: &Rig) -> Result<()> {
    let build = |shape: &[usize]| Params::builder().add("w", shape).build(rig.engine());
    assert_fails!(build(&[usize::MAX, 2]), Tensor, "too large");
    assert_fails!(build(&[0, usize::MAX, usize::MAX]), Tensor, "too large");
    assert_fails!(build(&[1 << 25, 1 << 25]), OutOfMemory, "out of memory");
    let trainer = Trainer::builder().atoms(1 << 31).width(1 << 14).top(1).build(rig.engine());
    assert!(trainer.is_err());

    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&[1.0, 2.0], 1)?)?;
    let boundless = Scorer::by_value(usize::MAX).tile(usize::MAX, usize::MAX);
    assert!(boundless.search_row(&dictionary, &[1.0])?.row(0).eq([(1, 2.0), (0, 1.0)]));
    assert!(boundless.plan(&dictionary, usize::MAX).is_ok());
    Ok(())
}

fn what_the_machine_cannot_hold_is_refused_with_its_size(rig: &Rig) -> Result<()> {
    // No one of these is too large.
    let many = (0..10_000).fold(Params::builder(), |all, i| all.add(i.to_string(), [100_000_000]));
    assert_fails!(many.build(rig.engine()), OutOfMemory, "weights would need 4.0 TB");
    let trainer = Trainer::builder().atoms(100_000_000).width(10_000).top(1);
    if rig.tight {
        assert_fails!(trainer.build(rig.engine()), Limit, "atoms, not 100000000");
    } else {
        assert_fails!(trainer.build(rig.engine()), OutOfMemory, "width 10000 would need 34.0 TB");
    }
    Ok(())
}

fn a_destroyed_device_gives_errors(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let mut run = Run::new(&engine, &ones(&[3]), Optimizer::builder(Lamb::new(0.5)))?;
    let dictionary = Dictionary::new(&engine, Matrix::new(&[1.0; 4], 2)?)?;
    let mut trainer = Trainer::builder().atoms(3).width(2).top(1).build(&engine)?;
    Scorer::by_value(1).search_row(&dictionary, &[1.0; 2])?;
    engine.wgpu().unwrap().0.destroy();
    assert_fails!(run.optimizer.step(&mut run.params), Device, "");
    assert_fails!(run.weights(), Device, "");
    assert_fails!(pollster::block_on(run.optimizer.report()), Device, "");
    assert_fails!(run.optimizer.checkpoint(&run.params).wait(), Device, "");
    assert_fails!(Scorer::by_value(1).search_row(&dictionary, &[1.0; 2]), Device, "");
    let step = trainer.step(Matrix::new(&[1.0, 2.0, 4.0, 8.0], 2)?);
    assert_fails!(step.and_then(|()| trainer.metrics().wait()), Device, "");
    let built = Params::builder().add("w", [4]).build(&engine);
    assert_fails!(built.and_then(|params| params.weights("w")?.read().wait()), Device, "");
    assert_fails!(engine.tune(), Device, "");
    assert_fails!(engine.wait(), Device, "");
    Ok(())
}

fn a_readback_that_loses_its_device_is_right_or_an_error(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let w = Params::builder().add("w", [1]).build(&engine)?.weights("w")?;
    w.write(&[7.0])?;
    let (waited, awaited, mut tried) = (w.read(), w.read(), w.read());
    engine.wgpu().unwrap().0.destroy();
    let tried = std::iter::repeat_with(|| tried.try_take()).flatten().next().unwrap();
    for result in [tried, waited.wait(), pollster::block_on(awaited)] {
        assert!(
            matches!(result.as_deref(), Ok([7.0]) | Err(wgfuse::Error::Device(_))),
            "{result:?}"
        );
    }
    Ok(())
}

fn a_destroyed_buffer_gives_errors_and_the_engine_goes_on(rig: &Rig) -> Result<()> {
    let work = |engine: &Engine, destroys: bool| {
        let [weights, gradient] = [(); 2].map(|()| gpu::buffer(engine, &[1.0; 4]));
        let mut params =
            Params::builder().add_buffers("w", [4], &weights, &gradient).build(engine)?;
        let mut sgd = Optimizer::builder(Sgd::new(0.5)).build(&params)?;
        let atoms = Tensor::from_buffer(engine, "atoms", [4, 1], &weights)?;
        let dictionary = Dictionary::over(&atoms).build(engine)?;
        if destroys {
            weights.destroy();
        }
        let step = sgd.step(&mut params).map(|()| 0.5);
        let search = Scorer::by_value(1).search_row(&dictionary, &[1.0]);
        Result::<_>::Ok([
            step,
            search.map(|found| found.scores()[0]),
            atoms.read().wait().map(|w| w[0]),
        ])
    };
    let engine = rig.fresh();
    for result in work(&engine, true)? {
        assert_fails!(result, Device, "destroyed");
    }
    assert_eq!(work(&engine, false)?.map(Result::unwrap), [0.5; 3]);
    Ok(())
}
