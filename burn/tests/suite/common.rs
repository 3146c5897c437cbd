//! The device, models and comparisons that the tests share.

use std::sync::LazyLock;

use burn::{
    module::{ModuleVisitor, Param},
    nn::Linear,
    optim::GradientsParams,
    prelude::*,
    tensor::wgpu::{WgpuSetup, wgpu},
};
use burn_cubecl::cubecl::future::block_on;
use wgfuse_burn::{
    FusedOptimizer, Gpu,
    wgfuse::{BackendKind, Optimizer, Sgd},
};

/// They are opened together, since opening devices on several threads at once can crash a driver.
static GPUS: LazyLock<[Gpu; 2]> = LazyLock::new(|| {
    let gpus = [Gpu::new(Device::wgpu_options()).unwrap(), Gpu::from_setup(setup()).unwrap()];
    assert!(gpus.iter().all(|gpu| gpu.engine().backend() == BackendKind::Wgpu));
    gpus
});

fn setup() -> WgpuSetup {
    let instance = wgpu::Instance::default();
    let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
    let required_limits = adapter.limits();
    // burn assumes that it may use whatever the adapter has.
    let required_features = adapter.features() - wgpu::Features::all_experimental_mask();
    let descriptor =
        wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).unwrap();
    WgpuSetup { backend: adapter.get_info().backend, instance, adapter, device, queue }
}

/// The device that burn chooses.
pub fn gpu() -> &'static Gpu {
    &GPUS[0]
}

/// A device that an app has opened. Only one test steps on it, so its counters are that test's.
pub fn apps_gpu() -> &'static Gpu {
    &GPUS[1]
}

pub fn device() -> Device {
    gpu().device().autodiff()
}

/// A step subtracts the gradient, so small whole numbers give exact results.
pub fn sgd(model: &impl Module) -> FusedOptimizer {
    FusedOptimizer::new(gpu(), model, Optimizer::builder(Sgd::new(1.0))).unwrap()
}

pub fn vector(values: &[f32]) -> Tensor<1> {
    Tensor::from_data(TensorData::new(values.to_vec(), [values.len()]), &device())
}

pub fn param(values: &[f32]) -> Param<Tensor<1>> {
    Param::from_tensor(vector(values))
}

/// Values between −0.5 and 0.5 that depend only on `seed`, as burn's shared generator's would not.
pub fn noise<const D: usize>(shape: [usize; D], seed: usize) -> Tensor<D> {
    let len = shape.iter().product::<usize>();
    let values = (0..len).map(|i| ((i * i + 977 * seed) as f64).sin() as f32 / 2.0);
    Tensor::from_data(TensorData::new(values.collect(), shape), &device())
}

pub fn gradients(model: &impl Module, loss: Tensor<1>) -> GradientsParams {
    GradientsParams::from_grads(loss.backward(), model)
}

#[derive(Module, Debug)]
pub struct Two {
    pub a: Param<Tensor<1>>,
    pub b: Param<Tensor<1>>,
}

impl Two {
    pub fn new(a: &[f32], b: &[f32]) -> Self {
        Self { a: param(a), b: param(b) }
    }

    pub fn tied(values: &[f32]) -> Self {
        let a = param(values);
        Self { b: a.clone(), a }
    }

    /// Gradients of `a` for every element of one parameter, and `b` for the other.
    pub fn gradients(&self, a: f32, b: f32) -> GradientsParams {
        gradients(self, self.a.val().sum() * a + self.b.val().sum() * b)
    }
}

#[derive(Module, Debug)]
pub struct Mlp {
    pub layers: Vec<Linear>,
}

impl Mlp {
    pub fn new(depth: usize, seed: usize) -> Self {
        let layer = |i| Linear {
            weight: Param::from_tensor(noise([7, 7], seed + i)),
            bias: Some(Param::from_tensor(noise([7], seed + i))),
        };
        Self { layers: (0..depth).map(layer).collect() }
    }

    pub fn gradients(&self, batch: usize) -> GradientsParams {
        let layers = self.layers.iter();
        let output = layers.fold(noise([5, 7], batch), |x, layer| layer.forward(x).tanh());
        gradients(self, (output - noise([5, 7], batch + 1)).square().mean())
    }

    pub fn fit(&mut self, optimizer: &mut FusedOptimizer, batches: std::ops::Range<usize>) {
        for batch in batches {
            let gradients = self.gradients(batch);
            optimizer.step(self, &gradients).unwrap();
        }
    }
}

/// All of a model's float values, in the order of its fields.
pub fn weights(model: &impl Module) -> Vec<f32> {
    struct Reader(Vec<f32>);

    impl ModuleVisitor for Reader {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.0.extend(param.to_data().iter::<f32>());
        }
    }

    let mut reader = Reader(Vec::new());
    model.visit(&mut reader);
    reader.0
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (i, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "element {i} is {found}, not {expected}");
    }
}
