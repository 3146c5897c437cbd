//! Results that plain f32 arithmetic would lose to overflow, underflow or rounding.

use wgfuse::{
    AdaGrad, Adam, AdamW, Engine, Lamb, LossScale, Optimizer, Precision, Result, RmsProp, Rule, Sgd,
};

use super::{Run, in_precisions, mean, random};
use crate::rig::{Rig, assert_close, assert_within};

suite! {
    Kernels: [
        a_gradient_that_overflows_once_unscaled_is_skipped,
        the_loss_scale_does_not_collapse,
        a_floor_is_for_a_scale_that_backs_off,
        a_square_overflows_only_if_its_moment_would,
        a_second_moment_does_not_underflow_alone,
        a_tiny_eps_gives_the_references_steps,
        a_small_decay_adds_up,
    ],
}

fn a_gradient_that_overflows_once_unscaled_is_skipped(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Sgd::new(1e-38))
        .loss_scale(LossScale::fixed(0.25))
        .skip_non_finite(true);
    for builder in [builder.clone(), builder.clip_norm(1.0)] {
        let mut run = Run::new(rig.engine(), &[[1.0; 40]], builder)?;
        run.step(&[std::array::from_fn::<_, 40, _>(|i| if i == 39 { -3e38 } else { 0.0 })])?;
        assert_eq!((run.weights()?, run.optimizer.report().wait()?.skipped), (vec![1.0; 40], 1));
        // Only their norm is beyond f32.
        run.step(&[[8e37; 40]])?;
        assert_eq!(run.optimizer.report().wait()?.applied, 1);
    }
    Ok(())
}

fn the_loss_scale_does_not_collapse(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Sgd::new(0.1)).loss_scale(LossScale::dynamic());
    let tensors = in_precisions(Precision::F32, Precision::F16);
    let mut run = Run::declared(rig.engine(), (tensors, &[vec![1]]), &[[0.0]], builder)?;
    run.repeat(&[[f32::NAN]], 40)?;
    for steps in [2000, 2000, 1000] {
        run.repeat(&[[0.01 * run.optimizer.report().wait()?.loss_scale]], steps)?;
    }
    assert_close(&run.weights()?, &[-5.0], 1e-3);
    Ok(())
}

fn a_floor_is_for_a_scale_that_backs_off(rig: &Rig) -> Result<()> {
    let run = |scale| {
        Run::new(
            rig.engine(),
            &[[0.0]],
            Optimizer::builder(Sgd::new(0.1)).loss_scale(scale).skip_non_finite(true),
        )
    };
    let dynamic = LossScale::dynamic();
    for (scale, least) in [
        (dynamic, 1.0),
        (dynamic.initial(0.25), 0.25),
        (dynamic.floor(48.0), 48.0),
        (dynamic.floor(0.125), 0.125),
        (LossScale::fixed(0.5), 0.5),
    ] {
        let mut run = run(scale)?;
        run.repeat(&[[f32::NAN]], 25)?;
        assert_eq!(run.optimizer.report().wait()?.loss_scale, least);
    }
    for scale in [
        dynamic.floor(0.0),
        dynamic.floor(f64::NAN),
        dynamic.floor(1e6),
        LossScale::fixed(8.0).floor(1.0),
    ] {
        assert_fails!(run(scale), Setting, "floor");
    }
    Ok(())
}

fn a_square_overflows_only_if_its_moment_would(rig: &Rig) -> Result<()> {
    let mut run =
        Run::new(rig.engine(), &[[0.0]], Optimizer::builder(Adam::new(1e-3).betas((0.9, 0.95))))?;
    run.step(&[[5e19]])?;
    run.repeat(&[[1.0]], 3000)?;
    assert_within(&run.weights()?, &[-1.324], 2e-3);

    let others: [(Rule, _); 2] = [
        (RmsProp::new(1e-3).alpha(0.95).into(), "square_avg"),
        (Lamb::new(1e-3).betas((0.9, 0.95)).into(), "exp_avg_sq"),
    ];
    for (rule, moment) in others {
        let mut run = Run::new(rig.engine(), &[[0.0]], Optimizer::builder(rule))?;
        run.step(&[[-5e19]])?;
        assert_close(&run.moments(moment)?, &[1.25e38], 1e-6);
    }
    Ok(())
}

fn a_second_moment_does_not_underflow_alone(rig: &Rig) -> Result<()> {
    let plain_lamb = Lamb::new(1e-3).weight_decay(0.0).always_adapt(false);
    // Each with where exact arithmetic leaves a weight whose gradient is steady.
    let rules: [(Rule, f32); 4] = [
        (Adam::new(1e-3).eps(1e-30).into(), 0.1),
        (plain_lamb.eps(1e-30).into(), 0.1),
        (RmsProp::new(1e-3).eps(1e-30).into(), 0.2018),
        (AdaGrad::new(1e-3).eps(1e-30).into(), 0.018_59),
    ];
    for (rule, exact) in rules {
        let mut run = Run::new(rig.engine(), &[[0.0; 4]], Optimizer::builder(rule))?;
        run.repeat(&[[-1e-15, -3e-18, -1e-25, 0.0]], 100)?;
        let weights = run.weights()?;
        assert_close(&weights[..1], &[exact], 5e-3);
        assert!(
            weights[1..3].iter().all(|p| (1e-12..=1.01 * exact).contains(p)),
            "{rule:?} {weights:?}"
        );
        assert_eq!(weights[3], 0.0);
    }

    // The first moment outlives a gradient that has stopped.
    let mut run =
        Run::new(rig.engine(), &[[0.0; 2]], Optimizer::builder(Adam::new(1e-3).eps(1e-20)))?;
    run.step(&[[3e-18; 2]])?;
    run.repeat(&[[3e-18, 0.0]], 99)?;
    let weights = run.weights()?;
    assert!(
        (-0.11..-0.08).contains(&weights[0]) && (-0.007..0.0).contains(&weights[1]),
        "{weights:?}"
    );
    Ok(())
}

/// Most GPUs flush subnormal numbers, as lavapipe 26 does and 22.3 does not.
fn a_tiny_eps_gives_the_references_steps(rig: &Rig) -> Result<()> {
    for eps in [1e-22, 1e-36] {
        let rules: [Rule; 6] = [
            Adam::new(1e-3).eps(eps).into(),
            Adam::new(1e-3).eps(eps).amsgrad(true).into(),
            Lamb::new(1e-3).weight_decay(0.0).always_adapt(false).eps(eps).into(),
            RmsProp::new(1e-3).eps(eps).into(),
            RmsProp::new(1e-3).eps(eps).centered(true).into(),
            AdaGrad::new(1e-3).eps(eps).into(),
        ];
        for rule in rules {
            let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
                let mut run = Run::new(engine, &[[0.0; 7]], Optimizer::builder(rule))?;
                run.repeat(&[[2e-18, 0.0, 1e-19, 1.1e-18, 3.45e-18, 1e-17, 1e-12]], 100)?;
                run.weights()
            });
            let got = got?;
            assert_close(&got, &want?, 2e-5);
            assert!(rule.name() != "adam" || got[0].abs() <= 0.11);
        }
    }
    Ok(())
}

fn a_small_decay_adds_up(rig: &Rig) -> Result<()> {
    let gradients = Vec::from_iter((0..16).map(|seed| random(seed, &[4096])));
    let [decayed, plain] = [1e-4, 0.0].map(|decay| {
        let builder = Optimizer::builder(AdamW::new(1e-4).weight_decay(decay));
        let mut run = Run::new(rig.engine(), &[[0.75; 4096]], builder)?;
        gradients.iter().try_for_each(|gradient| run.repeat(gradient, 25))?;
        Result::<_>::Ok(mean(&run.weights()?))
    });
    assert_close(&[(plain? - decayed?) as f32], &[3e-6], 0.1);
    Ok(())
}
