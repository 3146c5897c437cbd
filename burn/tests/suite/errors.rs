//! Each refusal names its cause, and changes nothing.

use burn::{
    module::{ModuleMapper, ModuleVisitor, Param},
    optim::GradientsParams,
    prelude::*,
    tensor::DType,
};
use wgfuse_burn::{
    Error, FusedOptimizer, Gpu,
    wgfuse::{self, Edit, Optimizer, Params, Precision, Sgd},
};

use crate::common::*;

fn refused_model(model: &impl Module) -> Error {
    FusedOptimizer::new(gpu(), model, Optimizer::builder(Sgd::new(1.0))).unwrap_err()
}

#[track_caller]
fn refused_step(
    mut optimizer: FusedOptimizer,
    mut model: impl Module,
    gradients: GradientsParams,
) -> Error {
    let before = weights(&model);
    let error = optimizer.step(&mut model, &gradients).unwrap_err();
    assert_eq!(weights(&model), before);
    assert_eq!(optimizer.inner().report().wait().unwrap().applied, 0);
    error
}

/// The error for a sound gradient of `a`, and this one of `b`.
#[track_caller]
fn refused_gradient(gradient: Tensor<1>) -> Error {
    let model = Two::new(&[1.0], &[2.0]);
    let mut gradients = model.gradients(1.0, 1.0);
    gradients.register(model.b.id, gradient.inner());
    refused_step(sgd(&model), model, gradients)
}

#[test]
fn a_device_that_is_open_already() {
    gpu();
    assert!(matches!(Gpu::new(Device::wgpu_options()), Err(Error::Open(_))));
}

#[test]
fn a_model_without_autodiff() {
    assert!(matches!(refused_model(&param(&[1.0]).valid()), Error::NothingToTrain));
}

#[test]
fn another_precision() {
    let half = || Tensor::<1>::empty([1], (&device(), DType::F16));
    let mut model = Two { a: param(&[1.0]), b: Param::from_tensor(half()) };
    for error in [refused_model(&model), refused_gradient(half())] {
        assert_eq!(error.to_string(), r#""b" or its gradient is F16, not F32"#);
    }
    // A frozen parameter may be of any type.
    model.b = model.b.no_grad();
    let gradients = gradients(&model, model.a.val().sum());
    sgd(&model).step(&mut model, &gradients).unwrap();
    assert_eq!(weights(&model.a), [0.0]);
}

#[test]
fn an_edit_to_another_precision() {
    let model = Two::new(&[1.0], &[2.0]);
    let mut optimizer = sgd(&model);
    let bf16 = Params::builder().weight_precision(Precision::Bf16).add("b", [1]);
    optimizer.edit(Edit::new().remove("b").add("default", bf16)).unwrap();
    let error = refused_step(optimizer, model.clone(), model.gradients(1.0, 1.0));
    assert!(matches!(error, Error::Wgfuse(wgfuse::Error::Unsupported(_))), "{error}");
}

#[test]
fn another_device() {
    let far = || Tensor::<1>::from_data([1.0_f32], &apps_gpu().device().autodiff());
    let model = Two { a: param(&[1.0]), b: Param::from_tensor(far()) };
    for error in [refused_model(&model), refused_gradient(far())] {
        assert!(matches!(&error, Error::OtherDevice(name) if name == "b"), "{error}");
    }
}

#[test]
fn another_shape() {
    let (optimizer, model) = (sgd(&Two::new(&[1.0], &[2.0])), Two::new(&[1.0], &[2.0, 3.0]));
    let grown = refused_step(optimizer, model.clone(), model.gradients(1.0, 1.0));
    for error in [grown, refused_gradient(vector(&[1.0, 1.0]))] {
        let expected = r#""b" or its gradient has shape [2], but the optimizer has [1]"#;
        assert_eq!(error.to_string(), expected);
    }
}

#[test]
fn a_layer_more_or_fewer() {
    let (small, large) = (Mlp::new(1, 0), Mlp::new(2, 0));
    let error = refused_step(sgd(&small), large.clone(), large.gradients(0));
    assert!(matches!(&error, Error::Unknown(name) if name == "layers.1.weight"), "{error}");
    let error = refused_step(sgd(&large), small.clone(), small.gradients(0));
    assert!(matches!(&error, Error::Missing(name) if name == "layers.1.weight"), "{error}");
}

#[test]
fn another_models_gradients() {
    let [model, other] = [(); 2].map(|()| Two::new(&[1.0], &[2.0]));
    let error = refused_step(sgd(&model), model, other.gradients(1.0, 1.0));
    assert!(matches!(error, Error::StrayGradients(2)), "{error}");
}

#[test]
fn parameters_that_have_come_untied() {
    let tied = Two::tied(&[0.0]);
    for model in
        [tied.clone().fork(&device()), tied.clone().load_record(tied.clone().into_record())]
    {
        let gradients = model.gradients(1.0, 2.0);
        // The reason to refuse: this should be 3.
        assert_eq!(gradients.get::<1>(model.a.id).unwrap().into_scalar::<f32>(), 2.0);
        let error = refused_step(sgd(&tied), model, gradients);
        assert!(matches!(&error, Error::Untied(a, b) if a == "a" && b == "b"), "{error}");
    }
}

/// A hand-written module that gives its parameters no paths.
#[derive(Clone, Debug)]
struct Nameless(Two);

impl Module for Nameless {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        visitor.visit_float(&self.0.a);
        visitor.visit_float(&self.0.b);
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        Self(self.0.map(mapper))
    }

    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.0.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        Self(self.0.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        Self(self.0.to_device(device))
    }

    fn train(self) -> Self {
        Self(self.0.train())
    }

    fn valid(&self) -> Self {
        Self(self.0.valid())
    }

    fn materialize(self) -> Self {
        self
    }
}

#[test]
fn two_parameters_of_one_name() {
    let model = Nameless(Two { a: param(&[1.0]).no_grad(), b: param(&[2.0]) });
    let error = refused_step(sgd(&model), model.clone(), model.0.gradients(1.0, 1.0));
    assert!(matches!(error, Error::Ambiguous(_)), "{error}");
}
