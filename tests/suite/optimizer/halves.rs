//! Gradients, and copies of the weights, in f16 and bf16.

use wgfuse::{
    Adam, Dictionary, Edit, Engine, Lamb, LossScale, Optimizer, Params, Precision, Result, Sgd,
    check::Random,
    half::{bf16, f16},
};

use super::{Run, assert_weights_close};
use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_same_bits},
};

suite! {
    Kernels: [
        rows_are_read_from_any_place_in_a_word,
        every_half_is_read_exactly,
        half_gradients_step_as_their_values_do,
        an_overflow_in_f16_is_skipped,
        the_copy_is_the_nearest_half,
        the_copy_follows_edits_and_loads,
        what_needs_f32_refuses_halves,
    ],
    Wgpu: [halves_may_lie_in_the_callers_buffer,],
}

const HALVES: [Precision; 2] = [Precision::F16, Precision::Bf16];

fn widen(precision: Precision, bits: u16) -> f32 {
    if precision == Precision::F16 {
        f16::from_bits(bits).to_f32()
    } else {
        bf16::from_bits(bits).to_f32()
    }
}

fn rounded(precision: Precision, values: &[f32]) -> Vec<f32> {
    let round = |&x| {
        if precision == Precision::F16 {
            f16::from_f32(x).to_f32()
        } else {
            bf16::from_f32(x).to_f32()
        }
    };
    values.iter().map(round).collect()
}

fn model(engine: &Engine, precision: Precision, shapes: &[[usize; 2]]) -> Result<Params> {
    let numbered = shapes.iter().enumerate();
    numbered
        .fold(Params::builder().gradient_precision(precision), |all, (i, &shape)| {
            all.add(i.to_string(), shape)
        })
        .build(engine)
}

fn every_half_is_read_exactly(rig: &Rig) -> Result<()> {
    for precision in HALVES {
        let values = Vec::from_iter(
            (0..=u16::MAX).map(|bits| widen(precision, bits)).filter(|x| x.is_normal()),
        );
        let mut params = model(rig.engine(), precision, &[[values.len(), 1]])?;
        match precision {
            Precision::F16 => params
                .gradient("0")?
                .write(&Vec::from_iter(values.iter().map(|&x| f16::from_f32(x))))?,
            _ => params.gradient("0")?.write(&values)?,
        }
        Optimizer::builder(Sgd::new(1.0).maximize(true)).build(&params)?.step(&mut params)?;
        assert_same_bits(&params.weights("0")?.read().wait()?, &values);
        assert_same_bits(&params.gradient("0")?.read().wait()?, &values);
    }
    Ok(())
}

fn half_gradients_step_as_their_values_do(rig: &Rig) -> Result<()> {
    let shapes = [[1, 1], [0, 4], [2, 3], [if rig.tight { TIGHT } else { 3001 }, 3]];
    for precision in HALVES {
        let [got, want] = [precision, Precision::F32].map(|stored| {
            let params = model(rig.engine(), stored, &shapes)?;
            let builder = Optimizer::builder(Adam::new(0.1)).group("trust", ["2"], Lamb::new(0.1));
            let optimizer = builder.clip_norm(1.0).zero_gradients(true).build(&params)?;
            let (mut run, mut random) = (Run { params, optimizer }, Random::new(0));
            for _ in 0..2 {
                run.step(
                    &shapes.map(|[rows, width]| rounded(precision, &random.normal(rows * width))),
                )?;
                assert!(run.gradients()?.iter().all(|&g| g == 0.0));
            }
            Result::<_>::Ok(
                [run.weights()?, vec![run.optimizer.report().wait()?.gradient_norm.unwrap()]]
                    .concat(),
            )
        });
        assert_weights_close(&got?, &want?, 1e-6);
    }
    Ok(())
}

fn an_overflow_in_f16_is_skipped(rig: &Rig) -> Result<()> {
    let params = model(rig.engine(), Precision::F16, &[[3, 1]])?;
    let optimizer =
        Optimizer::builder(Sgd::new(1.0)).loss_scale(LossScale::dynamic()).build(&params)?;
    let mut run = Run { params, optimizer };
    for last in [65_536.0, f32::NAN, 16_384.0] {
        run.step(&[[0.0, 0.0, last]])?;
    }
    assert_eq!((run.weights()?, run.optimizer.report().wait()?.skipped), (vec![0.0, 0.0, -1.0], 2));
    Ok(())
}

fn the_copy_is_the_nearest_half(rig: &Rig) -> Result<()> {
    for precision in HALVES {
        // Each half, the tie above it, and the numbers on either side of that.
        let around = |bits: u16| {
            let (low, high) = (widen(precision, bits), widen(precision, bits + 1));
            let tie = low + (high - low) / 2.0;
            [low, tie.next_down(), tie, tie.next_up()]
        };
        let values = (0..u16::MAX).flat_map(around).filter(|x| x.is_normal());
        let values = Vec::from_iter(values.chain([65_519.0, 65_520.0, -1e9, f32::MAX, 1e-30]));
        let builder =
            Optimizer::builder(Sgd::new(1.0).maximize(true)).half_copy("default", precision);

        let converted = Run::new(rig.engine(), &[&values], builder.clone())?;
        let mut stepped = Run::new(rig.engine(), &[vec![0.0; values.len()]], builder)?;
        stepped.step(&[&values])?;
        for run in [converted, stepped] {
            let copy = run.optimizer.half_copy("0")?;
            assert_eq!(copy.precision(), precision);
            assert_same_bits(&copy.read().wait()?, &rounded(precision, &values));
        }
    }
    Ok(())
}

fn the_copy_follows_edits_and_loads(rig: &Rig) -> Result<()> {
    let params = model(rig.engine(), Precision::Bf16, &[[3, 3], [1, 5]])?;
    let builder =
        Optimizer::builder(Adam::new(0.1)).freeze(["1"]).half_copy("default", Precision::F16);
    let mut run = Run { optimizer: builder.build(&params)?, params };
    let assert_current = |run: &Run| {
        let copies = run.collect(|name| run.optimizer.half_copy(name)?.read().wait())?;
        assert_same_bits(&copies, &rounded(Precision::F16, &run.weights()?));
        Result::<_>::Ok(())
    };
    run.params.weights("1")?.write(&[0.1; 5])?;
    run.optimizer.refresh_half_copies()?;
    assert_current(run.train(0..1)?)?;

    let saved = run.optimizer.checkpoint(&run.params).wait()?;
    assert_eq!(saved.params().build(rig.engine())?.gradient("0")?.precision(), Precision::Bf16);
    let bound = run.optimizer.half_copy("0")?;
    run.train(1..3)?;
    run.optimizer.load(&mut run.params, &saved)?;
    assert_current(&run)?;
    run.optimizer.edit(&mut run.params, Edit::new().reset("0"))?;
    run.optimizer.set_average(Some(0.5))?;
    assert_same_bits(
        &rounded(Precision::F16, &run.train(3..4)?.weights()?[..9]),
        &bound.read().wait()?,
    );

    let regrouped = Optimizer::builder(Adam::new(0.1)).group("other", ["0"], Adam::new(0.1));
    let regrouped = regrouped.build(&run.params)?.checkpoint(&run.params).wait()?;
    assert_fails!(run.optimizer.load(&mut run.params, &regrouped), Mismatch, "no f16 copy");

    let gradients = run.gradients()?;
    run.optimizer.edit(&mut run.params, Edit::new().rebuild("0", [2, 1, 1, 0]))?;
    assert_current(&run)?;
    assert!(bound.is_stale());
    assert_same_bits(&run.gradients()?[..6], &[&gradients[6..9], &gradients[3..6]].concat());
    Ok(())
}

fn what_needs_f32_refuses_halves(rig: &Rig) -> Result<()> {
    let params = model(rig.engine(), Precision::F16, &[[2, 2]])?;
    assert_fails!(Dictionary::over(&params.gradient("0")?).build(rig.engine()), Tensor, "is f16");
    assert_fails!(
        Optimizer::builder(Sgd::new(0.1)).build(&params)?.half_copy("0"),
        Tensor,
        "no half copy"
    );
    assert_fails!(model(rig.engine(), Precision::Int8, &[[2, 2]]), Tensor, "int8");
    let slices = Params::builder().gradient_precision(Precision::Bf16).add_slices("w", [2]);
    assert_fails!(slices.build(rig.engine()), Tensor, "bf16 in a slice");
    let slices = Params::builder().add_slices("w", [2]).build(&Engine::cpu())?;
    let copying = Optimizer::builder(Sgd::new(0.1)).half_copy("default", Precision::F16);
    assert_fails!(copying.build(&slices), Tensor, "half_copy");
    Ok(())
}

fn halves_may_lie_in_the_callers_buffer(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    let pair = |low: f32, high: f32| f32::from_bits(high.to_bits() | low.to_bits() >> 16);
    let buffer =
        gpu::buffer(engine, &[1.0, 2.0, 3.0, 9.0, pair(2.0, 4.0), pair(6.0, 0.0), 9.0, 9.0]);
    let (weights, gradient) = (gpu::range(&buffer, 0, 3), gpu::range(&buffer, 4, 2));
    let builder = Params::builder().gradient_precision(Precision::Bf16);
    let mut params = builder.add_buffers("w", [3], weights, gradient).build(engine)?;
    let sgd = Optimizer::builder(Sgd::new(0.25)).zero_gradients(true);
    let mut sgd = sgd.half_copy("default", Precision::Bf16).build(&params)?;
    sgd.step(&mut params)?;
    assert_eq!(gpu::read(engine, &buffer)?, [0.5, 1.0, 1.5, 9.0, 0.0, 0.0, 9.0, 9.0]);

    let [piece] = &sgd.half_copy("w")?.pieces()?[..] else { panic!() };
    assert_eq!((piece.elements(), piece.size()), (0..3, 8));
    assert_same_bits(&gpu::read(engine, piece.buffer())?[..2], &[pair(0.5, 1.0), pair(1.5, 0.0)]);
    Ok(())
}

fn rows_are_read_from_any_place_in_a_word(rig: &Rig) -> Result<()> {
    for precision in [Precision::F32, Precision::F16] {
        let declared = Params::builder().gradient_precision(precision).add("w", [30_001, 7]);
        let tensor = declared.build(rig.engine())?.gradient("w")?;
        let values = Vec::from_iter((0..30_001 * 7).map(|i| (i % 1999) as f32));
        tensor.write(&values)?;
        for rows in [0..0, 3..3, 1..2, 5..29_999, 30_000..30_001, 30_001..30_001] {
            assert_eq!(
                tensor.read_rows(rows.clone()).wait()?,
                values[7 * rows.start..7 * rows.end]
            );
        }
        assert_fails!(tensor.read_rows(0..30_002).wait(), Tensor, "has 30001 rows");
    }
    Ok(())
}
