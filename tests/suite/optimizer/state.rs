//! Writing moments and step counts.

use wgfuse::{AdaGrad, Adam, Optimizer, Precision, Result, Sgd};

use super::{Run, every_rule, ones, random};
use crate::rig::{Rig, TIGHT, assert_close, assert_same_bits};

suite! {
    Any: [
        written_state_carries_on_a_run,
        compact_moments_are_written_to_the_nearest,
        a_restarted_group_takes_a_count,
        a_count_of_zero_makes_the_next_update_the_first,
        the_largest_count_stays,
        only_a_tensor_that_was_always_frozen_takes_no_state,
        bad_state_is_refused_and_changes_nothing,
    ],
}

fn written_state_carries_on_a_run(rig: &Rig) -> Result<()> {
    let lens = [5, 0, TIGHT + 3];
    for rule in every_rule() {
        let mut from = Run::new(rig.engine(), &random(0, &lens), Optimizer::builder(rule))?;
        from.train(1..3)?;
        from.optimizer.step_except(&mut from.params, ["0"])?;
        let mut to = Run::new(rig.engine(), &ones(&lens), Optimizer::builder(rule))?;
        for name in ["0", "1", "2"] {
            to.params.weights(name)?.write(&from.params.weights(name)?.read().wait()?)?;
            to.optimizer.write_step_count(name, from.optimizer.read_step_count(name).wait()?)?;
            for moment in rule.moments() {
                let values = from.optimizer.read_moment(name, moment).wait()?;
                to.optimizer.write_moment(name, moment, &values)?;
            }
        }
        assert_same_bits(&to.train(3..5)?.weights()?, &from.train(3..5)?.weights()?);
        assert_eq!(to.counts()?, [4, 5, 5]);
    }
    Ok(())
}

fn compact_moments_are_written_to_the_nearest(rig: &Rig) -> Result<()> {
    let lens = [4 * TIGHT + 35];
    // Half the gap between neighbours, within an octave or two of a block's largest.
    for (state, tolerance) in [(Precision::Bf16, 1.0 / 256.0), (Precision::Int8, 1.0 / 15.0)] {
        let builder = Optimizer::builder(Adam::new(0.1)).state("default", state);
        let mut run = Run::new(rig.engine(), &ones(&lens), builder)?;
        for (moment, size) in [("exp_avg", -1e-3), ("exp_avg_sq", 1e-9)] {
            let values =
                Vec::from_iter((0..lens[0]).map(|i| size * (1.0 + (i % 37) as f32 / 19.0)));
            run.optimizer.write_moment("0", moment, &values)?;
            assert_close(&run.moments(moment)?, &values, tolerance);
        }
        if state == Precision::Int8 {
            let (before, negative) = (run.snapshot()?, vec![-1.0; lens[0]]);
            assert_fails!(
                run.optimizer.write_moment("0", "exp_avg_sq", &negative),
                Tensor,
                "negative"
            );
            assert_eq!(run.snapshot()?, before);
        }
    }
    Ok(())
}

fn a_restarted_group_takes_a_count(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[0.0], [0.0]], Optimizer::builder(Adam::new(0.0)))?;
    run.step(&[[1.0], [1.0]])?;
    run.optimizer.set_rule("default", AdaGrad::new(1.0).lr_decay(0.5))?;
    run.optimizer.write_moment("1", "sum", &[9.0])?;
    run.optimizer.write_step_count("1", 2)?;
    assert_eq!(run.counts()?, [0, 2]);
    run.step(&[[4.0], [4.0]])?;
    assert_close(&run.weights()?, &[-1.0, -0.4], 1e-6);
    assert_eq!(run.counts()?, [1, 3]);
    Ok(())
}

fn a_count_of_zero_makes_the_next_update_the_first(rig: &Rig) -> Result<()> {
    let sgd = Optimizer::builder(Sgd::new(1.0).momentum(0.5));
    let mut run = Run::new(rig.engine(), &[[0.0], [0.0]], sgd)?;
    run.step(&[[0.0], [0.0]])?;
    for name in ["0", "1"] {
        run.optimizer.write_moment(name, "momentum_buffer", &[8.0])?;
    }
    run.optimizer.write_step_count("0", 0)?;
    run.step(&[[1.0], [1.0]])?;
    assert_eq!(run.weights()?, [-1.0, -5.0]);
    Ok(())
}

fn the_largest_count_stays(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Adam::new(1.0)))?;
    run.optimizer.write_step_count("0", u32::MAX.into())?;
    run.step(&[[1.0]])?;
    assert_eq!(run.counts()?, [u64::from(u32::MAX)]);
    // No bias correction is left.
    assert_close(&run.weights()?, &[-0.1 / (0.001_f32.sqrt() + 1e-8)], 1e-6);
    Ok(())
}

fn only_a_tensor_that_was_always_frozen_takes_no_state(rig: &Rig) -> Result<()> {
    let sgd = Optimizer::builder(Sgd::new(1.0).momentum(0.5)).freeze(["0"]);
    let mut run = Run::new(rig.engine(), &[[0.0], [0.0]], sgd)?;
    run.optimizer.set_frozen(["1"], true)?;
    assert_fails!(run.optimizer.write_moment("0", "momentum_buffer", &[8.0]), Tensor, "frozen");
    assert_fails!(run.optimizer.write_step_count("0", 7), Tensor, "frozen");
    run.optimizer.write_moment("1", "momentum_buffer", &[8.0])?;
    run.optimizer.write_step_count("1", 7)?;
    run.optimizer.set_frozen(["0", "1"], false)?;
    run.step(&[[1.0], [1.0]])?;
    assert_eq!((run.weights()?, run.counts()?), (vec![-1.0, -5.0], vec![1, 8]));
    Ok(())
}

fn bad_state_is_refused_and_changes_nothing(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &ones(&[2]), Optimizer::builder(Adam::new(0.1)))?;
    let before = run.train(0..1)?.snapshot()?;
    let adam = &mut run.optimizer;
    assert_fails!(adam.write_moment("w", "exp_avg", &[1.0; 2]), UnknownTensor, "w");
    assert_fails!(adam.write_moment("0", "max_exp_avg_sq", &[1.0; 2]), Tensor, "no moment");
    assert_fails!(adam.write_moment("0", "exp_avg", &[1.0]), Tensor, "2 elements, not 1");
    assert_fails!(adam.write_moment("0", "exp_avg", &[1.0; 3]), Tensor, "2 elements, not 3");
    assert_fails!(adam.write_step_count("w", 1), UnknownTensor, "w");
    assert_fails!(adam.write_step_count("0", 1 << 32), Tensor, "not 4294967296");
    assert_eq!(run.snapshot()?, before);
    Ok(())
}
