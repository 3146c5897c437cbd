//! The check of a caller's backward pass.

use wgfuse::{
    Error, Params, Precision, Result,
    check::{Gradients, Outcome, Random},
};

use crate::rig::Rig;

suite! {
    Any: [a_right_pass_passes_and_changes_nothing,],
    One: [each_kind_of_fault_is_found, a_slope_of_0_is_told_from_a_missing_one, an_error_leaves_the_weights_as_they_were,],
}

fn model(rig: &Rig) -> Result<Params> {
    let params = Params::builder()
        .add("w", [20, 5])
        .add("unused", [])
        .add("empty", [0])
        .build(rig.engine())?;
    params.weights("w")?.write(&Random::new(1).normal(100)).map(|()| params)
}

/// Checks a loss with a kink, whose backward pass accumulates, and has `spoil` done to it.
fn outcome(params: &Params, spoil: fn(usize, f32) -> f32) -> Result<Outcome> {
    let (weights, gradient) = (params.weights("w")?, params.gradient("w")?);
    Gradients::of(params).run(|| {
        let (w, mut sums) = (weights.read().wait()?, gradient.read().wait()?);
        for (at, (sum, w)) in sums.iter_mut().zip(&w).enumerate() {
            *sum += spoil(at, w.cos() + f32::from(*w > 0.0));
        }
        gradient.write(&sums)?;
        Ok(w.iter().map(|w| f64::from(w.sin() + w.max(0.0))).sum())
    })
}

fn a_right_pass_passes_and_changes_nothing(rig: &Rig) -> Result<()> {
    let params = model(rig)?;
    params.gradient("w")?.write(&[7.0; 100])?;
    let outcome = outcome(&params, |_, g| g)?;
    assert!(outcome.passed(), "{outcome}");
    assert_eq!(params.weights("w")?.read().wait()?, Random::new(1).normal(100));
    assert_eq!(params.gradient("w")?.read().wait()?, [0.0; 100]);
    Ok(())
}

fn each_kind_of_fault_is_found(rig: &Rig) -> Result<()> {
    let params = model(rig)?;
    let fails = |spoil, text: &str| {
        let outcome = outcome(&params, spoil).unwrap();
        assert!(outcome.failure.as_ref().is_some_and(|it| it.contains(text)), "{outcome}");
    };
    fails(|_, g| 1.03 * g, "the gradient of \"w\"[");
    fails(|_, g| -g, "but the loss changes by");
    fails(|at, g| if at == 58 { g - 1.0 } else { g }, "in a random direction");
    fails(|at, g| if at == 9 { f32::NAN } else { g }, "\"w\"[9] is not finite");
    fails(|_, _| 0.0, "every gradient is 0");

    // A tensor that the backward pass has forgotten.
    let pass = || {
        params.gradient("w")?.write(&[1.0; 100])?;
        let all = [params.weights("w")?.read().wait()?, params.weights("unused")?.read().wait()?];
        Ok::<_, Error>(all.concat().into_iter().map(f64::from).sum())
    };
    assert!(Gradients::of(&params).run(pass)?.to_string().contains("\"unused\""));
    assert!(Gradients::of(&params).except(["unused"]).run(pass)?.passed());
    assert!(!Gradients::of(&params).run(|| pass().map(|_| f64::NAN))?.passed());
    assert_fails!(Gradients::of(&params).except(["v"]).run(pass), UnknownTensor, "v");
    assert_fails!(Gradients::of(&params).tolerance(f64::NAN).run(pass), Setting, "tolerance");
    let halves =
        Params::builder().weight_precision(Precision::Bf16).add("w", [2]).build(rig.engine())?;
    assert_fails!(Gradients::of(&halves).run(pass), Tensor, "is bf16");
    Ok(())
}

fn a_slope_of_0_is_told_from_a_missing_one(rig: &Rig) -> Result<()> {
    let params = Params::builder().add("w", [1]).add("b", [1]).build(rig.engine())?;
    let passes = |loss: fn(f32) -> f32, slope: f32| {
        let outcome = Gradients::of(&params).run(|| {
            let [w, b] =
                ["w", "b"].map(|name| params.weights(name).unwrap().read().wait().unwrap()[0]);
            params.gradient("w")?.write(&[1.0]).and(params.gradient("b")?.write(&[slope]))?;
            Ok::<_, Error>(f64::from(1.0 + w + loss(b)))
        });
        outcome.unwrap().passed()
    };
    assert!(passes(|_| 0.0, 1e-9), "it is 0 but for rounding");
    assert!(passes(|b| b * b * b, 0.0));
    assert!(passes(|b| (b - 0.05).max(0.0), 0.0) && passes(|b| (b - 0.0005).max(0.0), 0.0));
    assert!(!passes(|b| 1e-3 * b, 0.0), "the shortest step does not change the loss");
    Ok(())
}

fn an_error_leaves_the_weights_as_they_were(rig: &Rig) -> Result<()> {
    let (params, mut calls) = (model(rig)?, 0);
    let result = Gradients::of(&params).run(|| {
        calls += 1;
        params.gradient("w")?.write(&[1.0; 100])?;
        if calls < 2 { Ok(1.0) } else { Err(Error::Interrupted) }
    });
    assert_fails!(result, Interrupted, "");
    assert_eq!(params.weights("w")?.read().wait()?, Random::new(1).normal(100));
    Ok(())
}
