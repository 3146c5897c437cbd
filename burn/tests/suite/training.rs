//! What a step computes.

use burn::{
    module::Param,
    optim::{AdamWConfig, GradientsAccumulator},
    tensor::Tensor,
};
use wgfuse_burn::{
    FusedOptimizer, names,
    wgfuse::{AdamW, Optimizer, Precision, Sgd},
};

use crate::common::*;

#[test]
fn adamw_matches_burns() {
    let (mut ours, mut theirs) = (Mlp::new(3, 0), Mlp::new(3, 0));
    let rule = AdamW::new(1e-2).eps(1e-5).weight_decay(0.1);
    let mut optimizer = FusedOptimizer::new(gpu(), &ours, Optimizer::builder(rule)).unwrap();
    ours.fit(&mut optimizer, 0..30);

    let mut burns = AdamWConfig::new().with_epsilon(1e-5).with_weight_decay(0.1).init();
    for batch in 0..30 {
        let gradients = theirs.gradients(batch);
        theirs = burns.step(1e-2, theirs, gradients);
    }
    assert_close(&weights(&ours), &weights(&theirs), 2e-5);
    assert_eq!(optimizer.inner().report().wait().unwrap().applied, 30);
}

#[test]
fn clipping_takes_one_norm_over_all_tensors() {
    let mut model = Two::new(&[0.0], &[0.0]);
    let mut optimizer = sgd(&model);
    optimizer.inner_mut().set_clip_norm(Some(1.0)).unwrap();
    let gradients = model.gradients(3.0, 4.0);
    optimizer.step(&mut model, &gradients).unwrap();
    assert_close(&weights(&model), &[-0.6, -0.8], 1e-6);
}

#[test]
fn a_nan_skips_the_whole_step() {
    let mut model = Two::new(&[1.0], &[2.0]);
    let mut optimizer = sgd(&model);
    optimizer.inner_mut().set_skip_non_finite(true).unwrap();
    for (b, expected) in [(f32::NAN, [1.0, 2.0]), (1.0, [0.0, 1.0])] {
        let gradients = model.gradients(1.0, b);
        optimizer.step(&mut model, &gradients).unwrap();
        assert_eq!(weights(&model), expected);
    }
    assert_eq!(optimizer.inner().report().wait().unwrap().skipped, 1);
}

#[test]
fn groups_go_by_path() {
    let mut model = Mlp::new(2, 0);
    let names = names(&model);
    assert_eq!(names, ["layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"]);

    let biases = names.iter().filter(|name| name.ends_with("bias"));
    let settings = Optimizer::builder(Sgd::new(1.0)).group("still", biases, Sgd::new(0.0));
    let mut optimizer = FusedOptimizer::new(gpu(), &model, settings).unwrap();
    model.fit(&mut optimizer, 0..1);
    for (new, old) in model.layers.iter().zip(Mlp::new(2, 0).layers) {
        assert_eq!(weights(&new.bias), weights(&old.bias));
        assert!(weights(&new.weight).iter().zip(weights(&old.weight)).any(|(a, b)| *a < b));
    }
}

#[test]
fn accumulated_gradients_are_stepped() {
    let mut model = Two::new(&[0.0], &[0.0]);
    let mut sum = GradientsAccumulator::new();
    sum.accumulate(&model, model.gradients(1.0, 2.0));
    sum.accumulate(&model, model.gradients(10.0, 20.0));
    sgd(&model).step(&mut model, &sum.grads()).unwrap();
    assert_eq!(weights(&model), [-11.0, -22.0]);
}

#[test]
fn compact_state_stays_near_f32() {
    let [full, compact] = [Precision::F32, Precision::Int8].map(|precision| {
        // Small tensors would keep f32 state.
        let mut model = Param::from_tensor(noise([8192], 0));
        let settings = Optimizer::builder(AdamW::new(1e-2)).state("default", precision);
        let mut optimizer = FusedOptimizer::new(gpu(), &model, settings).unwrap();
        for _ in 0..10 {
            let gradients = gradients(&model, (model.val() - 2.0).square().sum());
            optimizer.step(&mut model, &gradients).unwrap();
        }
        weights(&model)
    });
    assert_close(&compact, &full, 1e-2);
    assert_ne!(compact, full);
}

#[test]
fn a_clipped_step_of_100_tensors_takes_a_few_dispatches() {
    let gpu = apps_gpu();
    let zeros = |_| Param::from_data([0.0_f32; 3], &gpu.device().autodiff());
    let mut model: Vec<Param<Tensor<1>>> = (0..100).map(zeros).collect();
    let settings = Optimizer::builder(AdamW::new(0.5)).clip_norm(1.0);
    let mut optimizer = FusedOptimizer::new(gpu, &model, settings).unwrap();
    let loss = model.iter().map(|it| it.val().sum()).reduce(|a, b| a + b).unwrap();
    let gradients = gradients(&model, loss);

    let before = gpu.engine().counters().dispatches;
    optimizer.step(&mut model, &gradients).unwrap();
    let dispatches = gpu.engine().counters().dispatches - before;
    assert!((1..=4).contains(&dispatches), "{dispatches} dispatches");
    assert_close(&weights(&model), &[-0.5; 300], 1e-5);
}
