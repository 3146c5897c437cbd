use wgfuse::{AdaGrad, Adam, AdamW, Engine, Lamb, Lion, Optimizer, Params, Result, RmsProp, Sgd};

use super::{Run, assert_weights_close, every_rule, ones, random};
use crate::rig::{Rig, TIGHT, assert_close, assert_close_at_scale, assert_same_bits};

suite! {
    Kernels: [
        groups_change_between_steps,
        a_kindred_rule_keeps_the_state_and_another_starts_afresh,
        moments_follow_their_names_and_lion_does_not_take_adams,
        learning_rates_scale_by_column,
        column_scales_change_between_steps,
        frozen_and_excluded_tensors_are_left_wholly_alone,
        wrong_names_and_lengths_are_errors,
    ],
}

fn groups_change_between_steps(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Sgd::new(1.0)).group("slow", ["1"], Sgd::new(0.25));
    let mut run = Run::new(rig.engine(), &[[0.0], [0.0]], builder)?;
    run.step(&ones(&[1, 1]))?;
    run.optimizer.set_lr("slow", 0.5)?;
    run.optimizer.set_lr_factor(2.0)?;
    run.step(&ones(&[1, 1]))?;
    assert_eq!(run.weights()?, [-3.0, -1.25]);
    assert!(
        run.optimizer
            .groups()
            .map(|(name, rule)| (name, rule.lr()))
            .eq([("default", 1.0), ("slow", 0.5)])
    );
    Ok(())
}

fn a_kindred_rule_keeps_the_state_and_another_starts_afresh(rig: &Rig) -> Result<()> {
    let builder = Optimizer::builder(Adam::new(0.1)).group("other", ["1"], Adam::new(0.1));
    let mut run = Run::new(rig.engine(), &[[0.0], [0.0]], builder)?;
    let moments = run.train(0..3)?.moments("exp_avg")?;
    for rule in [AdamW::new(0.1).amsgrad(true).into(), wgfuse::Rule::from(Lamb::new(0.1))] {
        run.optimizer.set_rule("default", rule)?;
        assert_same_bits(&run.moments("exp_avg")?, &moments);
        assert_eq!(run.counts()?, [3, 3]);
    }
    run.optimizer.set_rule("default", AdaGrad::new(1.0).initial_accumulator_value(9.0))?;
    assert_eq!(
        (run.counts()?, run.optimizer.read_moment("0", "sum").wait()?),
        (vec![0, 3], vec![9.0])
    );
    run.params.weights("0")?.write(&[0.0])?;
    run.step(&[[4.0], [4.0]])?;
    assert_close(&run.weights()?[..1], &[-0.8], 1e-6);
    assert_eq!(run.counts()?, [1, 4]);
    Ok(())
}

fn moments_follow_their_names_and_lion_does_not_take_adams(rig: &Rig) -> Result<()> {
    let centered = RmsProp::new(0.1).centered(true);
    let mut run = Run::new(rig.engine(), &[[0.0]], Optimizer::builder(centered))?;
    let kept = |run: &Run| Result::<_>::Ok([run.moments("square_avg")?, run.moments("grad_avg")?]);
    for (seed, momentum) in [(0, 0.5), (2, 0.0), (4, 0.5)] {
        let before = kept(run.train(seed..seed + 2)?)?;
        run.optimizer.set_rule("default", centered.momentum(momentum))?;
        assert_eq!((kept(&run)?, run.counts()?), (before, vec![seed + 2]));
        assert!(momentum == 0.0 || run.moments("momentum_buffer")? == [0.0]);
    }
    for rule in [Adam::new(0.1).into(), Lion::new(0.1).into(), wgfuse::Rule::from(Lamb::new(0.1))] {
        run.train(0..2)?.optimizer.set_rule("default", rule)?;
        assert_eq!((run.moments("exp_avg")?, run.counts()?), (vec![0.0], vec![0]));
    }
    Ok(())
}

/// A column scaled by s learns as it would at s times the learning rate.
fn learning_rates_scale_by_column(rig: &Rig) -> Result<()> {
    let scales = [1.0, 0.0, 0.5, 2.0, 4.0, 0.25];
    let (shapes, lens) = ([vec![TIGHT / 3, 2, 3], vec![6]], [TIGHT / 3 * 6, 6]);
    for rule in every_rule() {
        let train = |engine, builder| {
            let mut run = Run::shaped(engine, &shapes, &random(0, &lens), builder)?;
            run.train(1..2)?.weights()
        };
        let (reference, got) = (
            Engine::reference(),
            train(rig.engine(), Optimizer::builder(rule).column_scales("default", scales))?,
        );
        for (column, scale) in scales.into_iter().enumerate() {
            let want = train(&reference, Optimizer::builder(rule.with_lr(rule.lr() * scale)))?;
            let of_column =
                |all: &[f32]| all.iter().copied().skip(column).step_by(6).collect::<Vec<_>>();
            assert_weights_close(&of_column(&got), &of_column(&want), 1e-6);
        }
    }
    Ok(())
}

fn column_scales_change_between_steps(rig: &Rig) -> Result<()> {
    let mut run =
        Run::shaped(rig.engine(), &[vec![2, 2]], &[[0.0; 4]], Optimizer::builder(Sgd::new(1.0)))?;
    for scales in [&[1.0, 2.0][..], &[10.0, 20.0], &[0.0, 0.0, 0.0, 100.0], &[]] {
        run.optimizer.set_column_scales("default", scales)?;
        run.step(&ones(&[4]))?;
    }
    assert_eq!(run.weights()?, [-12.0, -23.0, -12.0, -123.0]);
    assert_fails!(run.optimizer.set_column_scales("default", [1.0; 3]), Tensor, "3 columns");
    Ok(())
}

fn frozen_and_excluded_tensors_are_left_wholly_alone(rig: &Rig) -> Result<()> {
    let builder =
        Optimizer::builder(AdamW::new(0.5).weight_decay(1.0)).zero_gradients(true).average(0.5);
    let mut run = Run::new(rig.engine(), &ones(&[1, 1, 1]), builder.freeze(["0"]))?;
    run.set_gradients(&ones(&[1, 1, 1]))?;
    run.optimizer.step_except(&mut run.params, ["1"])?;
    // The decay leaves 0.5, which the update cancels.
    assert_close_at_scale(&run.weights()?, &[1.0, 1.0, 0.0], 1e-6, 0.5);
    assert_close(&run.averages()?, &[1.0, 1.0, 0.5], 1e-6);
    assert_eq!((run.gradients()?, run.counts()?), (vec![1.0, 1.0, 0.0], vec![0, 0, 1]));
    assert_fails!(run.optimizer.read_moment("0", "exp_avg").wait(), Tensor, "no moment");

    run.optimizer.set_frozen(["0"], false)?;
    run.optimizer.set_frozen(["2"], true)?;
    run.step(&ones(&[1, 1, 1]))?;
    assert_close_at_scale(&run.weights()?, &[0.0; 3], 1e-6, 0.5);
    assert_close(&run.moments("exp_avg")?, &[0.1; 3], 1e-6);
    assert_eq!(run.counts()?, [1, 1, 1]);
    Ok(())
}

fn wrong_names_and_lengths_are_errors(rig: &Rig) -> Result<()> {
    let mut run = Run::new(rig.engine(), &ones(&[2]), Optimizer::builder(Sgd::new(1.0)))?;
    run.set_gradients(&ones(&[2]))?;
    let (before, builder) = (run.snapshot()?, || Optimizer::builder(Sgd::new(1.0)));
    assert_fails!(
        Params::builder().add("w", [1]).add("w", [1]).build(rig.engine()),
        Tensor,
        "twice"
    );
    assert_fails!(run.params.weights("x"), UnknownTensor, "\"x\"");
    assert_fails!(run.params.weights("0")?.write(&[1.0]), Tensor, "2 elements, not 1");
    assert_fails!(run.optimizer.step_except(&mut run.params, ["x"]), UnknownTensor, "\"x\"");
    assert_fails!(run.optimizer.set_frozen(["0", "x"], true), UnknownTensor, "\"x\"");
    assert_fails!(run.optimizer.set_lr("x", 1.0), UnknownGroup, "\"x\"");
    assert_fails!(run.optimizer.average("0"), Setting, "average");
    assert_fails!(
        builder().group("a", ["x"], Sgd::new(1.0)).build(&run.params),
        UnknownTensor,
        "\"x\""
    );
    let twice = builder().group("a", ["0"], Sgd::new(1.0)).group("b", ["0"], Sgd::new(1.0));
    assert_fails!(twice.build(&run.params), Tensor, "two groups");
    let mut other = Params::builder().add("0", [2]).build(rig.engine())?;
    assert_fails!(run.optimizer.step(&mut other), Stale, "other Params");
    assert_eq!(run.snapshot()?, before);
    Ok(())
}
