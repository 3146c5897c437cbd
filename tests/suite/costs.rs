//! What work asks of a device, by what can be counted or profiled.

use wgfuse::{
    Counters, Dictionary, Engine, Matrix, Optimizer, Params, Profile, Result, Scorer, Sgd,
    ShortlistBuffers, Tensor, Trainer, check::Random, wgpu,
};

use crate::{
    gpu,
    optimizer::{Run, ones},
    rig::Rig,
};

suite! {
    Any: [timings_cover_the_work_between_start_and_stop,],
    Gpu: [repeated_work_creates_nothing,],
    Wgpu: [recorded_work_is_timed_once_it_is_submitted,],
    RoomyWgpu: [
        one_row_against_a_million_atoms_is_a_few_dispatches,
        a_large_search_and_a_large_training_step_are_few_dispatches,
    ],
}

/// Dispatches, submits, bind groups and bytes of buffers.
fn cost(engine: &Engine, work: impl FnOnce() -> Result<()>) -> Result<[u64; 4]> {
    let read = || {
        let Counters { dispatches, submits, bind_groups, buffer_bytes, .. } = engine.counters();
        [dispatches, submits, bind_groups, buffer_bytes]
    };
    let (before, (), after) = (read(), work()?, read());
    Ok(std::array::from_fn(|i| after[i] - before[i]))
}

fn zeros(engine: &Engine, rows: usize, width: usize) -> Result<Tensor> {
    Params::builder().add("x", [rows, width]).build(engine)?.weights("x")
}

fn one_row_against_a_million_atoms_is_a_few_dispatches(rig: &Rig) -> Result<()> {
    let engine = rig.builder.clone().profile(Profile::Hardware).build()?;
    let scores = Vec::from_iter((0..1_000_000_u64).map(|atom| (atom * 7919 % 100_003) as f32));
    let dictionary = Dictionary::new(&engine, Matrix::new(&scores, 1)?)?;
    let [dispatches, submits, ..] = cost(&engine, || {
        let found = Scorer::by_value(10).search_row(&dictionary, &[1.0])?;
        let want = (0..).zip(&scores).filter(|&(_, &score)| score == 100_002.0);
        assert!(found.row(0).eq(want.map(|(atom, &score)| (atom, score))));
        Ok(())
    })?;
    assert!(dispatches <= 8 && submits == 1, "{dispatches} dispatches in {submits} submits");
    Ok(())
}

/// They are recorded and dropped, since a software adapter would take minutes over them.
fn a_large_search_and_a_large_training_step_are_few_dispatches(rig: &Rig) -> Result<()> {
    let [plain, screened] = [false, true].map(|packs| {
        large_dispatches(
            rig.builder.clone().profile(Profile::Hardware).packed_screen(packs).build()?,
        )
    });
    let (plain, screened) = (plain?, screened?);
    assert!(plain[0] <= 120 && plain[1] <= 48, "{plain:?}");
    assert!(screened[0] <= 140 && screened[1] <= 64, "{screened:?}");
    assert!(screened[0] > plain[0] && screened[1] > plain[1], "both take the screen");
    Ok(())
}

/// Those of a training step, and of a search.
fn large_dispatches(engine: Engine) -> Result<[u64; 2]> {
    let builder = Trainer::builder().atoms(32_768).width(768).top(32).auxiliary_weight(0.03);
    let (mut trainer, rows) = (builder.build(&engine)?, zeros(&engine, 4096, 768)?);
    let [step, ..] = cost(&engine, || trainer.record(&mut gpu::encoder(&engine), &rows))?;

    let dictionary = Dictionary::over(&trainer.params().weights("W_dec")?).build(&engine)?;
    let [atoms, scores, counts] = [32, 32, 1].map(|n| gpu::buffer(&engine, &vec![0.0; 4096 * n]));
    let results = ShortlistBuffers::new(&atoms, &scores, &counts);
    let [search, ..] = cost(&engine, || {
        let mut encoder = gpu::encoder(&engine);
        Scorer::by_value(32).record(&mut encoder, &dictionary, &rows, &results).map(drop)
    })?;
    Ok([step, search])
}

fn repeated_work_creates_nothing(rig: &Rig) -> Result<()> {
    let (engine, values) = (rig.fresh(), Random::new(0).normal(700 * 8));
    let (atoms, rows) = (Matrix::new(&values, 8)?, Matrix::new(&values[..50 * 8], 8)?);
    let dictionary = Dictionary::builder(atoms).cosine(true).build(&engine)?;
    let search = || Scorer::by_value(5).tile(20, 600).search(&dictionary, rows).map(drop);
    search()?;
    assert_eq!(cost(&engine, search)?[2..], [0, 0]);

    let builder = Trainer::builder().atoms(40).width(8).top(3).auxiliary_weight(0.1);
    let mut trainer = builder.build(&engine)?;
    (0..2).try_for_each(|_| trainer.step(rows))?;
    let [.., bind_groups, bytes] = cost(&engine, || trainer.step(rows))?;
    // The optimizer's settings travel in a small buffer of their own.
    assert!(bind_groups == 0 && bytes <= 256, "{bind_groups} bind groups, {bytes} bytes");
    Ok(())
}

/// Whether the engine has started timing. Not every adapter has timestamps.
fn starts_timing(engine: &Engine) -> Result<bool> {
    let lacks =
        |device: &wgpu::Device| !device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
    if engine.wgpu().is_some_and(|(device, _)| lacks(device)) {
        assert_fails!(engine.start_timing(), Unsupported, "TIMESTAMP_QUERY");
        return Ok(false);
    }
    engine.start_timing().map(|()| true)
}

/// Stops timing, and gives the calls of the kernels whose names begin so.
fn calls<const N: usize>(engine: &Engine, names: [&str; N]) -> Result<[u64; N]> {
    let kernels = engine.stop_timing().wait()?;
    assert!(kernels.is_sorted_by(|a, b| a.time >= b.time), "{kernels:?}");
    assert!(kernels.first().is_none_or(|longest| !longest.time.is_zero()));
    let named = |name| kernels.iter().filter(move |kernel| kernel.name.starts_with(name));
    Ok(names.map(|name| named(name).map(|kernel| kernel.calls).sum()))
}

fn timings_cover_the_work_between_start_and_stop(rig: &Rig) -> Result<()> {
    let (engine, gradients) = (rig.fresh(), ones(&[5000]));
    let mut run = Run::new(&engine, &gradients, Optimizer::builder(Sgd::new(0.25)))?;
    let dictionary = Dictionary::new(&engine, Matrix::new(&[1.0, 3.0, 2.0], 1)?)?;
    run.step(&gradients)?;
    if !starts_timing(&engine)? {
        return Ok(());
    }
    let [dispatches, ..] = cost(&engine, || {
        (0..3).try_for_each(|_| run.step(&gradients))?;
        assert_eq!(Scorer::by_value(1).search_row(&dictionary, &[1.0])?.atoms(), [1]);
        Ok(())
    })?;
    match rig.is_gpu() {
        true => assert_eq!(calls(&engine, ["update", "product", ""])?, [3, 1, dispatches]),
        false => assert_eq!(calls(&engine, ["step", "search", ""])?, [3, 1, 4]),
    }
    run.step(&gradients)?;
    assert_eq!((calls(&engine, [""])?, run.weights()?[0]), ([0], -0.25));
    Ok(())
}

fn recorded_work_is_timed_once_it_is_submitted(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let mut run = Run::new(&engine, &ones(&[5000]), Optimizer::builder(Sgd::new(0.25)))?;
    if !starts_timing(&engine)? {
        return Ok(());
    }
    let mut encoder = gpu::encoder(&engine);
    (0..300).try_for_each(|_| run.optimizer.record(&mut encoder, &mut run.params))?;
    run.optimizer.record(&mut gpu::encoder(&engine), &mut run.params)?;
    gpu::submit(&engine, encoder);
    assert_eq!(calls(&engine, ["update"])?, [300]);
    Ok(())
}
