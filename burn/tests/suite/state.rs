//! Checkpoints, averages and edits.

use std::path::{Path, PathBuf};

use wgfuse_burn::{
    Error, FusedOptimizer,
    wgfuse::{self, AdamW, Edit, Optimizer, Params, RowSource, Sgd},
};

use crate::common::*;

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name).with_extension("safetensors")
}

fn adamw(model: &Mlp) -> FusedOptimizer {
    let settings = Optimizer::builder(AdamW::new(1e-2)).clip_norm(0.1);
    FusedOptimizer::new(gpu(), model, settings).unwrap()
}

fn with_momentum(model: &impl burn::module::Module) -> FusedOptimizer {
    FusedOptimizer::new(gpu(), model, Optimizer::builder(Sgd::new(1.0).momentum(0.5))).unwrap()
}

#[test]
fn a_run_resumes_exactly_in_a_model_with_other_ids() {
    let mut model = Mlp::new(2, 0);
    let mut optimizer = adamw(&model);
    model.fit(&mut optimizer, 0..3);
    optimizer.save(&model, file("resume")).unwrap();
    model.fit(&mut optimizer, 3..6);

    let mut resumed = Mlp::new(2, 9);
    let mut optimizer = adamw(&resumed);
    optimizer.load(&mut resumed, file("resume")).unwrap();
    resumed.fit(&mut optimizer, 3..6);
    assert_eq!(weights(&resumed), weights(&model));
}

#[test]
fn a_checkpoint_has_the_models_weights_as_they_are_now() {
    let mut model = Two::new(&[1.0], &[2.0]);
    let mut optimizer = sgd(&model);
    model.b = param(&[3.0]);
    optimizer.save(&model, file("now")).unwrap();

    let mut other = Two::new(&[0.0], &[0.0]);
    sgd(&other).load(&mut other, file("now")).unwrap();
    assert_eq!(weights(&other), [1.0, 3.0]);
}

#[test]
fn another_models_checkpoint_changes_nothing() {
    let other = Mlp::new(1, 0);
    adamw(&other).save(&other, file("other")).unwrap();
    let mut model = Mlp::new(2, 9);
    let error = adamw(&model).load(&mut model, file("other")).unwrap_err();
    assert!(matches!(error, Error::Wgfuse(wgfuse::Error::Mismatch(_))), "{error}");
    assert_eq!(weights(&model), weights(&Mlp::new(2, 9)));
}

#[test]
fn the_average_is_a_model_of_its_own() {
    let mut model = Two::new(&[8.0], &[5.0]);
    let settings = Optimizer::builder(Sgd::new(4.0)).average(0.5);
    let mut optimizer = FusedOptimizer::new(gpu(), &model, settings).unwrap();
    let mut averages = vec![optimizer.averaged(&model).unwrap()];
    for _ in 0..2 {
        let gradients = gradients(&model, model.a.val().sum());
        optimizer.step(&mut model, &gradients).unwrap();
        averages.push(optimizer.averaged(&model).unwrap());
    }
    assert_eq!(weights(&averages), [8.0, 5.0, 6.0, 5.0, 3.0, 5.0]);
    assert_eq!(weights(&model), [0.0, 5.0]);
}

#[test]
fn a_rebuilt_tensor_keeps_the_moments_of_its_rows() {
    let mut model = param(&[0.0, 0.0]);
    let mut optimizer = with_momentum(&model);
    let first = gradients(&model, (model.val() * vector(&[2.0, 4.0])).sum());
    optimizer.step(&mut model, &first).unwrap();

    model = param(&[10.0, 20.0, 30.0]);
    let rows = [RowSource::Keep(1), RowSource::Zero, RowSource::Keep(0)];
    optimizer.edit(Edit::new().rebuild("", rows)).unwrap();
    let second = gradients(&model, model.val().sum());
    optimizer.step(&mut model, &second).unwrap();
    assert_eq!(weights(&model), [7.0, 19.0, 28.0]);
}

#[test]
fn edits_follow_a_reshaped_and_a_thawed_parameter() {
    let mut model = Two { a: param(&[0.0]), b: param(&[0.0]).set_require_grad(false) };
    let mut optimizer = with_momentum(&model);
    model = Two::new(&[5.0, 6.0], &[7.0]);
    let added = Params::builder().add("a", [2]).add("b", [1]);
    optimizer.edit(Edit::new().remove("a").add("default", added)).unwrap();
    let gradients = model.gradients(1.0, 2.0);
    optimizer.step(&mut model, &gradients).unwrap();
    assert_eq!(weights(&model), [4.0, 5.0, 5.0]);
}
