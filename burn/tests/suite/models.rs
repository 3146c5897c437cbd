//! What burn's users do with a model between steps.

use burn::{
    module::{Lora, Param},
    nn::BatchNormConfig,
    prelude::*,
    tensor::GradientCheckpointingStrategy,
};
use wgfuse_burn::{
    FusedOptimizer, names,
    wgfuse::{Optimizer, Sgd},
};

use crate::common::*;

fn step(optimizer: &mut FusedOptimizer, model: &mut Two) {
    let gradients = model.gradients(1.0, 2.0);
    optimizer.step(model, &gradients).unwrap();
}

#[test]
fn clones_keep_their_values() {
    let mut model = Two::new(&[0.0], &[0.0]);
    let mut optimizer = sgd(&model);
    let mut kept = Vec::new();
    for _ in 0..4 {
        // The product is lazy: burn has not read the weights yet.
        kept.push((model.clone(), model.valid(), model.a.val().inner() * 10.0));
        step(&mut optimizer, &mut model);
    }
    for (steps, (clone, valid, product)) in kept.into_iter().enumerate() {
        let a = -(steps as f32);
        assert_eq!(weights(&clone), [a, 2.0 * a]);
        assert_eq!(weights(&valid), [a, 2.0 * a]);
        assert_eq!(product.into_scalar::<f32>(), 10.0 * a);
    }
}

#[test]
fn replaced_weights_are_followed() {
    let mut model = Two::new(&[0.0], &[0.0]);
    let (mut optimizer, start) = (sgd(&model), model.clone());
    step(&mut optimizer, &mut model);

    model.a = model.a.map(|a| (a + 100.0).detach().require_grad());
    model.b = param(&[50.0]);
    step(&mut optimizer, &mut model);
    assert_eq!(weights(&model), [98.0, 48.0]);

    model = model.load_record(Two::new(&[7.0], &[9.0]).into_record());
    step(&mut optimizer, &mut model);
    assert_eq!(weights(&model), [6.0, 7.0]);

    model = start;
    step(&mut optimizer, &mut model);
    assert_eq!(weights(&model), [-1.0, -2.0]);
}

#[test]
fn tied_parameters_take_one_step_with_both_gradients_and_stay_tied() {
    let mut model = Two::tied(&[0.0]);
    assert_eq!(names(&model), ["a"]);
    let mut optimizer = sgd(&model);
    for expected in [-3.0, -6.0, -9.0] {
        step(&mut optimizer, &mut model);
        assert_eq!(weights(&model), [expected; 2]);
    }
}

#[test]
fn two_parameters_may_share_a_gradient() {
    let mut model = Two::new(&[1.0, 2.0], &[3.0, 4.0]);
    let gradients = gradients(&model, (model.a.val() + model.b.val()).square().sum());
    sgd(&model).step(&mut model, &gradients).unwrap();
    assert_eq!(weights(&model), [-7.0, -10.0, -5.0, -8.0]);
}

#[test]
fn a_parameter_with_no_gradient_keeps_its_weights_and_state() {
    let mut model = Two::new(&[0.0], &[0.0]);
    let settings = Optimizer::builder(Sgd::new(1.0).momentum(0.5));
    let mut optimizer = FusedOptimizer::new(gpu(), &model, settings).unwrap();
    step(&mut optimizer, &mut model);

    let unused = gradients(&model, model.a.val().sum());
    optimizer.step(&mut model, &unused).unwrap();
    model.b = model.b.no_grad();
    step(&mut optimizer, &mut model);
    optimizer.step(&mut model, &Default::default()).unwrap();
    assert_eq!(weights(&model), [-4.25, -2.0]);
    assert!(!model.b.is_require_grad());

    model.b = model.b.set_require_grad(true);
    step(&mut optimizer, &mut model);
    assert_eq!(weights(&model.b), [-5.0]);
}

#[test]
fn running_statistics_are_left_alone() {
    let mut model = BatchNormConfig::new(2).init(&device());
    let mut optimizer = sgd(&model);
    assert_eq!(names(&model), ["gamma", "beta"]);

    let gradients = gradients(&model, model.forward(Tensor::<3>::ones([4, 2, 1], &device())).sum());
    optimizer.step(&mut model, &gradients).unwrap();
    assert_close(&weights(&model.valid()), &[1.0, 1.0, -4.0, -4.0, 0.1, 0.1, 0.9, 0.9], 1e-6);
}

#[test]
fn adapters_train_and_their_base_does_not() {
    let mut ours = Mlp::new(1, 0).apply_lora(Lora::new(2, 2.0));
    let (start, mut theirs) = (weights(&ours), ours.clone());
    let mut optimizer = sgd(&ours);
    ours.fit(&mut optimizer, 0..3);

    let mut burns = burn::optim::SgdConfig::new().init();
    for batch in 0..3 {
        let gradients = theirs.gradients(batch);
        theirs = burns.step(1.0, theirs, gradients);
    }
    assert_close(&weights(&ours), &weights(&theirs), 1e-6);
    assert_eq!(weights(&ours)[..49], start[..49]);
    assert_ne!(weights(&ours), start);
}

#[test]
fn gradient_checkpointing_is_kept() {
    let device = device().gradient_checkpointing();
    let a = Param::from_data([0.0_f32], &device);
    let mut model = Two { b: a.clone(), a };
    let mut optimizer = sgd(&model);
    step(&mut optimizer, &mut model);
    step(&mut optimizer, &mut model);
    assert_eq!(weights(&model), [-6.0; 2]);
    let strategy = model.a.gradient_checkpointing_strategy();
    assert_eq!(strategy, Some(GradientCheckpointingStrategy::Balanced));
}
