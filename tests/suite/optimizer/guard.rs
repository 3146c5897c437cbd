use wgfuse::{AdamW, LossScale, Optimizer, Result, Sgd};

use super::{Run, every_rule, ones, random};
use crate::rig::{Rig, TIGHT, assert_close, assert_same_bits};

suite! {
    Kernels: [
        a_skipped_first_step_does_not_spoil_momentum,
        a_nan_in_the_very_last_element_changes_nothing,
        clipping_is_over_all_tensors,
        norms_survive_squares_that_overflow_or_underflow,
        idle_tensors_are_not_measured,
        a_dynamic_scale_backs_off_and_grows,
        a_dynamic_scale_stays_usable,
        clipping_can_be_turned_on_and_off,
        a_model_with_no_tensors_steps,
    ],
}

fn a_skipped_first_step_does_not_spoil_momentum(rig: &Rig) -> Result<()> {
    let sgd = Sgd::new(0.1).momentum(0.9).dampening(0.5);
    let mut run = Run::new(rig.engine(), &[[1.0]], Optimizer::builder(sgd).skip_non_finite(true))?;
    for (gradient, weight) in [(f32::INFINITY, 1.0), (1.0, 0.9), (1.0, 0.76)] {
        run.step(&[[gradient]])?;
        assert_close(&run.weights()?, &[weight], 1e-6);
        assert_eq!(run.optimizer.report().wait()?.last_skipped, gradient.is_infinite());
    }
    let report = run.optimizer.report().wait()?;
    assert_eq!((report.applied, report.skipped), (2, 1));
    Ok(())
}

fn a_nan_in_the_very_last_element_changes_nothing(rig: &Rig) -> Result<()> {
    let lens = [5, 0, TIGHT + 3];
    for rule in every_rule() {
        let builder =
            Optimizer::builder(rule).skip_non_finite(true).average(0.5).zero_gradients(true);
        let mut run = Run::new(rig.engine(), &random(0, &lens), builder)?;
        let everything = |run: &Run| {
            let moments = rule.moments().iter().map(|moment| run.moments(moment));
            moments.chain([run.weights(), run.averages()]).collect::<Result<Vec<_>>>()
        };
        let before = everything(run.train(1..3)?)?;
        let mut gradients = ones(&lens);
        gradients[2][TIGHT + 2] = f32::NAN;
        run.step(&gradients)?;

        assert_same_bits(&everything(&run)?.concat(), &before.concat());
        assert_eq!(run.counts()?, [2, 2, 2]);
        assert_same_bits(&run.gradients()?, &vec![0.0; TIGHT + 8]);
        assert!(run.optimizer.report().wait()?.gradient_norm.unwrap().is_nan());
    }
    Ok(())
}

fn clipping_is_over_all_tensors(rig: &Rig) -> Result<()> {
    let mut run =
        Run::new(rig.engine(), &[[0.0], [0.0]], Optimizer::builder(Sgd::new(1.0)).clip_norm(1.0))?;
    run.step(&[[3.0], [4.0]])?;
    assert_close(&run.weights()?, &[-0.6, -0.8], 1e-6);
    assert_close(&[run.optimizer.report().wait()?.gradient_norm.unwrap()], &[5.0], 1e-6);
    assert_eq!(run.gradients()?, [3.0, 4.0]);
    Ok(())
}

fn norms_survive_squares_that_overflow_or_underflow(rig: &Rig) -> Result<()> {
    for size in [1e30, 1e15, 3e11, 3e-13, 1e-30] {
        let builder = Optimizer::builder(Sgd::new(1.0)).clip_norm(1.0).skip_non_finite(true);
        let mut run = Run::new(rig.engine(), &[[0.0; 2], [0.0; 2]], builder)?;
        run.step(&[[3.0 * size, 0.0], [0.0, 4.0 * size]])?;
        let report = run.optimizer.report().wait()?;
        assert_close(&[report.gradient_norm.unwrap() / size], &[5.0], 1e-6);
        let unit = size.min(0.2);
        assert_close(
            &run.weights()?.iter().map(|w| w / unit).collect::<Vec<_>>(),
            &[-3.0, 0.0, 0.0, -4.0],
            1e-6,
        );
    }
    Ok(())
}

fn idle_tensors_are_not_measured(rig: &Rig) -> Result<()> {
    let builder =
        Optimizer::builder(Sgd::new(1.0)).clip_norm(1.0).skip_non_finite(true).freeze(["0"]);
    let mut run = Run::new(rig.engine(), &[[0.0]; 3], builder)?;
    run.set_gradients(&[[f32::NAN], [f32::INFINITY], [2.0]])?;
    run.optimizer.step_except(&mut run.params, ["1"])?;
    assert_close(&run.weights()?, &[0.0, 0.0, -1.0], 1e-6);
    run.optimizer.step(&mut run.params)?;
    assert!(run.optimizer.report().wait()?.last_skipped, "an exclusion lasts one step");
    Ok(())
}

fn a_dynamic_scale_backs_off_and_grows(rig: &Rig) -> Result<()> {
    let scale = LossScale::dynamic().initial(8.0).growth(4.0, 2);
    let mut run =
        Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Sgd::new(1.0)).loss_scale(scale))?;
    let mut scales = Vec::new();
    for overflows in [false, true, false, false, false, true, true, false] {
        let scale = run.optimizer.report().wait()?.loss_scale;
        run.step(&[[if overflows { f32::INFINITY } else { scale }]])?;
        scales.push(scale);
    }
    assert_eq!(scales, [8.0, 8.0, 4.0, 4.0, 16.0, 16.0, 8.0, 4.0]);
    assert_eq!(run.weights()?, [-5.0]);
    Ok(())
}

fn a_dynamic_scale_stays_usable(rig: &Rig) -> Result<()> {
    for (start, gradient, end) in [(120, 0.0, 126), (-120, f32::NAN, -126)] {
        let scale = LossScale::dynamic().initial(2_f64.powi(start)).growth(2.0, 1);
        let scale = scale.floor(2_f64.powi(-126));
        let mut run =
            Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Sgd::new(1.0)).loss_scale(scale))?;
        (0..20).try_for_each(|_| run.step(&[[gradient]]))?;
        assert_eq!(f64::from(run.optimizer.report().wait()?.loss_scale), 2_f64.powi(end));
    }
    Ok(())
}

fn clipping_can_be_turned_on_and_off(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Sgd::new(1.0)))?;
    for (limit, weight) in [(None, -4.0), (Some(1.0), -5.0), (Some(2.0), -7.0), (None, -11.0)] {
        run.optimizer.set_clip_norm(limit)?;
        run.step(&[[4.0]])?;
        assert_close(&run.weights()?, &[weight], 1e-6);
        assert_eq!(run.optimizer.report().wait()?.gradient_norm.is_some(), limit.is_some());
    }
    Ok(())
}

fn a_model_with_no_tensors_steps(rig: &Rig) -> Result<()> {
    let mut run =
        Run::new(rig.engine(), &ones(&[]), Optimizer::builder(AdamW::new(1.0)).clip_norm(1.0))?;
    run.step(&ones(&[]))?;
    let report = run.optimizer.report().wait()?;
    assert_eq!((report.applied, report.gradient_norm), (1, Some(0.0)));
    run.snapshot()?;
    Ok(())
}
