use proptest::prelude::*;
use wgfuse::{
    ActiveRows, AdaGrad, Adam, AdamW, Engine, Lamb, Optimizer, Precision, Result, Rule, Sgd,
    Tensor, check::Random,
};

use super::{Run, assert_weights_close, every_rule, in_precisions, ones, random, words};
use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_close, assert_same_bits, assert_within},
};
use Precision::{Bf16, F16, F32, Int8};

suite! {
    Kernels: [
        active_rows_step_as_a_tensor_of_just_those_would,
        every_precision_agrees_with_the_reference_and_leaves_idle_rows_alone,
        a_row_that_is_first_active_later_starts_fresh,
        only_active_rows_count_towards_the_guard,
        rows_that_do_not_suit_are_refused,
    ],
    Wgpu: [
        a_mask_is_read_in_its_turn_in_the_encoder,
        given_gradients_must_fit_a_binding,
    ],
}

/// Those of `values` whose rows are `active`, or are not.
fn of_rows(values: &[f32], active: &[bool], wanted: bool) -> Vec<f32> {
    let rows = values.chunks(values.len() / active.len()).zip(active);
    rows.filter(|&(_, &active)| active == wanted).flat_map(|(row, _)| row).copied().collect()
}

fn mask(engine: &Engine, active: &[bool]) -> Result<Tensor> {
    // As a shader may write them: an integer or a float, and 0 of either sign.
    let word = |(row, &active): (usize, &bool)| {
        [[0, 1 << 31], [1, 1_f32.to_bits()]][usize::from(active)][row % 2]
    };
    words(engine, active.iter().enumerate().map(word))
}

fn active_rows_step_as_a_tensor_of_just_those_would(rig: &Rig) -> Result<()> {
    let (count, width) = (700, 7);
    let active = Vec::from_iter((0..count).map(|row| row % 3 == 0 || row > 600));
    let indices = Vec::from_iter((0..count as u32).filter(|&row| active[row as usize]));
    for rule in every_rule().into_iter().filter(|rule| !matches!(rule, Rule::Lamb(_))) {
        let builder =
            Optimizer::builder(rule).column_scales("default", [1.0, 2.0, 0.0, 1.0, 1.0, 0.5, 1.0]);
        let start = random(0, &[count * width; 3]);
        let mut run =
            Run::shaped(rig.engine(), &vec![vec![count, width]; 3], &start, builder.clone())?;
        let few = Vec::from_iter(start.iter().map(|weights| of_rows(weights, &active, true)));
        let mut want =
            Run::shaped(rig.engine(), &vec![vec![indices.len(), width]; 3], &few, builder)?;
        for seed in 1..4 {
            let gradients = random(seed, &[count * width; 3]);
            let few =
                Vec::from_iter(gradients.iter().map(|gradient| of_rows(gradient, &active, true)));
            run.set_gradients(&gradients)?;
            let rows = ActiveRows::new().mask(["0", "2"], &mask(rig.engine(), &active)?);
            run.optimizer.step_rows(&mut run.params, &rows.indices("1", &indices, &few[1]))?;
            want.step(&few)?;
        }
        let (active, weights) = (active.repeat(3), run.weights()?);
        rig.assert_agrees(&of_rows(&weights, &active, true), &want.weights()?);
        assert_same_bits(
            &of_rows(&weights, &active, false),
            &of_rows(&start.concat(), &active, false),
        );
    }
    Ok(())
}

fn every_precision_agrees_with_the_reference_and_leaves_idle_rows_alone(rig: &Rig) -> Result<()> {
    let shape = prop_oneof![
        (1..40_usize, 1..70_usize),
        (4100..5000_usize, 1..4_usize),
        (1500..1700_usize, 47..50_usize),
        (2..4_usize, TIGHT + 1..TIGHT + 9),
    ];
    let mixes = [(F32, F32, F32), (F32, F16, Int8), (Bf16, Bf16, Bf16), (F32, Bf16, Bf16)];
    let share = prop::sample::select(&[0, 1, 5, 9, 10]);
    let cases = (shape, prop::sample::select(mixes.to_vec()), share, any::<bool>(), 0..1000_u64);
    rig.for_all(
        48,
        cases,
        |((count, width), (weights, gradient, state), tenths, by_mask, seed)| {
            let (len, by_mask) = (count * width, by_mask || rig.tight && count * width > TIGHT / 2);
            let active = Random::new(seed).integers(count, 200);
            let active =
                Vec::from_iter(active.into_iter().map(|draw| (draw.abs() as usize) % 10 < tenths));
            let mut indices = Vec::from_iter((0..count as u32).filter(|&row| active[row as usize]));
            if seed % 2 == 0 {
                indices.extend(Vec::from_iter(indices.iter().rev().step_by(3).copied()));
            }

            let state_of = |run: &Run| -> Result<_> {
                let copy = run
                    .optimizer
                    .half_copy("0")
                    .map_or_else(|_| run.weights(), |copy| copy.read().wait());
                Ok([
                    run.weights()?,
                    run.averages()?,
                    copy?,
                    run.moments("exp_avg")?,
                    run.moments("exp_avg_sq")?,
                    run.gradients()?,
                ])
            };
            let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
                // Halving sums of whole numbers is exact on any device.
                let builder =
                    Optimizer::builder(AdamW::new(0.01).betas((0.5, 0.5)).weight_decay(1.0));
                let mut builder = builder.state("default", state).average(0.5).zero_gradients(true);
                if weights == F32 {
                    builder = builder.half_copy("default", F16);
                }
                let tensors = (in_precisions(weights, gradient), &[vec![count, width]][..]);
                let (mut run, mut draws) = (
                    Run::declared(engine, tensors, &random(0, &[len]), builder)?,
                    Random::new(seed),
                );
                run.step(&[draws.integers(len, 9)])?;
                run.set_gradients(&[draws.integers(len, 9)])?;
                let (before, given) = (state_of(&run)?, draws.integers(indices.len() * width, 9));
                let rows = match by_mask {
                    true => ActiveRows::new().mask(["0"], &mask(engine, &active)?),
                    false => ActiveRows::new().indices("0", &indices, &given),
                };
                run.optimizer.step_rows(&mut run.params, &rows)?;
                assert_eq!(run.counts()?, [2]);
                Result::<_>::Ok((before, state_of(&run)?, run.snapshot()?))
            });
            let ((before, got, saved), (_, want, wanted)) = (got?, want?);

            for (at, (before, got)) in before.iter().zip(&got).enumerate() {
                let [before, got] = [before, got].map(|values| of_rows(values, &active, false));
                match at {
                    // The average moves in idle rows too, as the reference's does below.
                    1 => {}
                    // A block that has an active row is rounded again.
                    3 | 4 if state == Int8 => {
                        assert_within(&got, &before, 0.1 * crate::rig::largest(&before))
                    }
                    _ => assert_same_bits(&got, &before),
                }
            }
            let cleared = of_rows(&got[5], &active, true).iter().all(|&g| g == 0.0);
            assert!(if by_mask { cleared } else { got[5] == before[5] });
            (3..6).for_each(|at| assert_same_bits(&got[at], &want[at]));
            match (rig.is_gpu(), weights) {
                (false, _) => assert_eq!(saved, wanted),
                (true, F32) => {
                    (0..2).for_each(|at| assert_weights_close(&got[at], &want[at], 2e-6))
                }
                (true, _) => (0..2).for_each(|at| assert_within(&got[at], &want[at], 0.04)),
            }
            if weights == F32 {
                let halves = got[0].iter().map(|&x| wgfuse::half::f16::from_f32(x).to_f32());
                assert_same_bits(&got[2], &Vec::from_iter(halves));
            }
            Ok(())
        },
    );
    Ok(())
}

fn a_row_that_is_first_active_later_starts_fresh(rig: &Rig) -> Result<()> {
    let rules: [(Rule, f32); 3] = [
        (AdaGrad::new(1.0).initial_accumulator_value(9.0).into(), -0.8),
        (Sgd::new(1.0).momentum(0.5).into(), -4.0),
        // The count is the tensor's, so its bias correction is that of a second step.
        (Adam::new(1.0).into(), -0.744_137),
    ];
    for (rule, late) in rules {
        let mut run = Run::new(rig.engine(), &[[0.0; 2]], Optimizer::builder(rule))?;
        for row in [0, 1] {
            run.optimizer
                .step_rows(&mut run.params, &ActiveRows::new().indices("0", &[row], &[4.0]))?;
        }
        assert_close(&run.weights()?[1..], &[late], 1e-5);
    }
    Ok(())
}

fn only_active_rows_count_towards_the_guard(rig: &Rig) -> Result<()> {
    let builder =
        Optimizer::builder(Sgd::new(1.0)).group("whole", ["2"], Lamb::new(0.0)).freeze(["4"]);
    let builder = builder.clip_norm(1.0).skip_non_finite(true).zero_gradients(true);
    let mut run = Run::new(rig.engine(), &[[0.0; 2]; 5], builder)?;
    let (nan, mask) = (f32::NAN, mask(rig.engine(), &[false, true])?);
    let step = |run: &mut Run, given: &[f32]| {
        run.set_gradients(&[[nan, 3.0], [nan; 2], [0.0, 12.0], [nan; 2], [nan; 2]])?;
        let rows =
            ActiveRows::new().mask(["0", "4"], &mask).indices("1", &[0, 0], given).except(["3"]);
        run.optimizer.step_rows(&mut run.params, &rows)?;
        run.optimizer.report().wait()
    };
    assert!(step(&mut run, &[1.0, nan])?.last_skipped);
    assert_eq!((run.weights()?, run.gradients()?[1]), (vec![0.0; 10], 0.0));

    assert_close(&[step(&mut run, &[1.0, 3.0])?.gradient_norm.unwrap()], &[13.0], 1e-6);
    assert_close(&run.weights()?[..4], &[0.0, -3.0 / 13.0, -4.0 / 13.0, 0.0], 1e-6);
    assert_eq!(run.counts()?, [1, 1, 1, 0, 0]);
    assert!(run.gradients()?[0].is_nan());
    Ok(())
}

fn rows_that_do_not_suit_are_refused(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Sgd::new(1.0)).group("trust", ["2"], Lamb::new(1.0));
    let mut run =
        Run::shaped(rig.engine(), &[vec![2, 2], vec![], vec![2]], &ones(&[4, 1, 2]), builder)?;
    run.set_gradients(&ones(&[4, 1, 2]))?;
    let (before, all) = (run.snapshot()?, ActiveRows::new);
    let [two, four] = [2, 4].map(|rows| mask(rig.engine(), &vec![true; rows]).unwrap());
    let mut step = |rows| run.optimizer.step_rows(&mut run.params, &rows);
    assert_fails!(step(all().indices("0", &[0, 2], &[0.0; 4])), Tensor, "no row 2");
    assert_fails!(step(all().indices("0", &[0], &[0.0; 4])), Tensor, "gradient 4 elements");
    assert_fails!(step(all().mask(["0"], &four)), Tensor, "its mask has shape [4]");
    assert_fails!(step(all().mask(["1"], &two)), Tensor, "scalar");
    assert_fails!(step(all().mask(["2"], &two)), Tensor, "LAMB");
    assert_fails!(step(all().mask(["0"], &two).except(["0"])), Tensor, "twice");
    assert_fails!(step(all().mask(["x"], &two)), UnknownTensor, "x");
    assert_fails!(
        step(all().mask(["0"], &mask(&Engine::cpu(), &[true; 2])?)),
        Tensor,
        "another engine"
    );
    assert_eq!(run.snapshot()?, before);
    Ok(())
}

fn a_mask_is_read_in_its_turn_in_the_encoder(rig: &Rig) -> Result<()> {
    const NEXT: &str = "
        @group(0) @binding(0) var<storage, read_write> mask: array<u32>;
        @compute @workgroup_size(1) fn main() { mask[3] = mask[2]; mask[2] = mask[1]; mask[1] = 7u; }";
    let engine = rig.engine();
    let mut run = Run::new(engine, &[[0.0; 3]; 2], Optimizer::builder(Sgd::new(1.0)))?;
    run.set_gradients(&[[1.0; 3]; 2])?;
    let buffer = gpu::buffer_with(engine, &[0.0; 4], wgfuse::wgpu::BufferUsages::STORAGE);
    let mask = Tensor::from_buffer(engine, "in view", [3], gpu::range(&buffer, 1, 3))?;
    let mut encoder = gpu::encoder(engine);
    // The table of rows grows on the way.
    for given in [&[0][..], &[1, 1], &[2, 1, 0]] {
        gpu::dispatch(engine, &mut encoder, NEXT, &[buffer.as_entire_binding()]);
        let rows =
            ActiveRows::new().mask(["0"], &mask).indices("1", given, &[1.0; 3][..given.len()]);
        run.optimizer.record_rows(&mut encoder, &mut run.params, &rows)?;
    }
    run.optimizer.record(&mut encoder, &mut run.params)?;
    gpu::submit(engine, encoder);
    assert_eq!(run.weights()?, [-4.0, -3.0, -2.0, -3.0, -4.0, -2.0]);
    Ok(())
}

fn given_gradients_must_fit_a_binding(rig: &Rig) -> Result<()> {
    let engine = gpu::with_small_bindings(rig)?;
    let mut run = Run::shaped(
        &engine,
        &[vec![64, TIGHT / 64]],
        &ones(&[TIGHT]),
        Optimizer::builder(Sgd::new(1.0)),
    )?;
    let (rows, gradient) = (Vec::from_iter(0..64), vec![1.0; TIGHT]);
    let mut step = |count: usize| {
        let rows = ActiveRows::new().indices("0", &rows[..count], &gradient[..count * TIGHT / 64]);
        run.optimizer.step_rows(&mut run.params, &rows)
    };
    assert_fails!(step(64), Limit, "active rows and their gradients");
    step(1).and(step(63))?;
    assert_eq!(mean_of_rows(&run)?, [-1.0, 0.0, 1.0]);
    Ok(())
}

fn mean_of_rows(run: &Run) -> Result<[f64; 3]> {
    let weights = run.params.weights("0")?;
    let [first, second, last] = [0, 1, 63].map(|row| weights.read_rows(row..row + 1).wait());
    Ok([first?, second?, last?].map(|row| super::mean(&row)))
}
