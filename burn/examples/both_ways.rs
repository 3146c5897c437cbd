//! Trains a model twice, with burn's AdamW and with wgfuse's, and compares the weights, the
//! dispatches and the time of a whole step.
//!
//! `cargo run --release --manifest-path burn/Cargo.toml --example both_ways [LAYERS] [WIDTH]`
//!
//! A layer has two tensors, so 50 layers give 100.

use std::{
    error::Error,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use burn::{
    grad_clipping::GradientClippingConfig,
    nn::{Linear, LinearConfig},
    optim::{AdamWConfig, GradientsParams},
    prelude::*,
    tensor::Distribution,
};
use wgfuse_burn::{
    FusedOptimizer, Gpu,
    wgfuse::{AdamW, Optimizer},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LR: f64 = 1e-3;
const BATCH: usize = 16;
const WARM_UP: usize = 10;
const TIMED: usize = 40;

fn main() -> Result<()> {
    let mut sizes = std::env::args().skip(1).map(|size| size.parse());
    let (layers, width) = (sizes.next().unwrap_or(Ok(4))?, sizes.next().unwrap_or(Ok(64))?);
    log::set_logger(&DISPATCHES).map_err(|error| error.to_string())?;
    let gpu = Gpu::new(Device::wgpu_options())?;
    println!("{:?}\nEach pair is burn / wgfuse. Times are medians, in ms.\n", gpu.engine());
    println!(
        "| Tensors | Weights | Clipped | Difference | Loss | Dispatches | Optimizer | Whole step | Ratio |"
    );
    println!("|--:|--:|---|--:|--:|--:|--:|--:|--:|");
    for clip in [None, Some(1.0)] {
        compare(&gpu, layers, width, clip)?;
    }
    Ok(())
}

fn compare(gpu: &Gpu, layers: usize, width: usize, clip: Option<f32>) -> Result<()> {
    let device = gpu.device().autodiff();
    device.seed(1);
    let layer = LinearConfig::new(width, width);
    let model = Residual { layers: (0..layers).map(|_| layer.init(&device)).collect() };
    let random = || Tensor::random([BATCH, width], Distribution::Normal(0.0, 1.0), &device);
    let data = [random(), random()];

    // burn clips each tensor by its own norm, so clipped runs are different algorithms.
    let config = AdamWConfig::new().with_epsilon(1e-5).with_weight_decay(0.01);
    let mut theirs = config.with_grad_clipping(clip.map(GradientClippingConfig::Norm)).init();
    let settings = Optimizer::builder(AdamW::new(LR).eps(1e-5).weight_decay(0.01));
    let mut ours = FusedOptimizer::new(gpu, &model, settings)?;
    ours.inner_mut().set_clip_norm(clip.map(f64::from))?;

    let mut runs = [
        Run::new(&model, &data, move |model, gradients| Ok(theirs.step(LR, model, gradients))),
        Run::new(&model, &data, move |mut model, gradients| {
            ours.step(&mut model, &gradients)?;
            Ok(model)
        }),
    ];
    // Only the runs may hold their weights, or burn could not update them in place.
    let weights = model.num_params();
    drop(model);

    by_turns(&mut runs, WARM_UP, Run::whole_step)?;
    let whole = by_turns(&mut runs, TIMED, Run::whole_step)?;
    let alone = by_turns(&mut runs, TIMED, Run::optimizer_alone)?;
    let dispatches = by_turns(&mut runs, 3, Run::dispatches)?;
    let [a, b] = runs.each_ref().map(|run| run.model.weights());
    let difference = a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp);
    let loss = runs.each_ref().map(|run| f64::from(run.loss().into_scalar::<f32>()));

    let pair = |[a, b]: [f64; 2], digits: usize| format!("{a:.digits$} / {b:.digits$}");
    println!(
        "| {} | {weights} | {} | {:.1e} | {:.1e} / {:.1e} | {} | {} | {} | {:.2} |",
        2 * layers,
        if clip.is_some() { "yes" } else { "no" },
        difference.unwrap_or_default(),
        loss[0],
        loss[1],
        pair(dispatches, 0),
        pair(alone, 1),
        pair(whole, 1),
        whole[0] / whole[1],
    );
    Ok(())
}

/// Each run's median, measured by turns so that both meet the same noise.
fn by_turns(
    runs: &mut [Run; 2],
    turns: usize,
    measure: fn(&mut Run) -> Result<f64>,
) -> Result<[f64; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..turns {
        for (run, samples) in runs.iter_mut().zip(&mut samples) {
            samples.push(measure(run)?);
        }
    }
    Ok(samples.map(|mut samples| *samples.select_nth_unstable_by(turns / 2, f64::total_cmp).1))
}

#[derive(Module, Debug, Default)]
struct Residual {
    layers: Vec<Linear>,
}

impl Residual {
    fn forward(&self, input: Tensor<2>) -> Tensor<2> {
        self.layers.iter().fold(input, |x, layer| x.clone() + layer.forward(x).tanh() * 0.2)
    }

    fn weights(&self) -> Vec<f32> {
        let mut all = Vec::new();
        for Linear { weight, bias } in &self.layers {
            all.extend(weight.to_data().iter::<f32>());
            all.extend(bias.as_ref().expect("every layer has a bias").to_data().iter::<f32>());
        }
        all
    }
}

/// A model in training. Each measurement takes one step.
struct Run {
    model: Residual,
    /// The input and its target.
    data: [Tensor<2>; 2],
    optimizer: Box<dyn FnMut(Residual, GradientsParams) -> Result<Residual>>,
}

impl Run {
    fn new(
        model: &Residual,
        data: &[Tensor<2>; 2],
        optimizer: impl FnMut(Residual, GradientsParams) -> Result<Residual> + 'static,
    ) -> Self {
        Self { model: model.clone(), data: data.clone(), optimizer: Box::new(optimizer) }
    }

    fn loss(&self) -> Tensor<1> {
        let [input, target] = self.data.clone();
        (self.model.forward(input) - target).square().mean()
    }

    fn gradients(&self) -> GradientsParams {
        GradientsParams::from_grads(self.loss().backward(), &self.model)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.data[0].device().sync()?)
    }

    fn update(&mut self, gradients: GradientsParams) -> Result<()> {
        self.model = (self.optimizer)(std::mem::take(&mut self.model), gradients)?;
        self.wait()
    }

    /// The milliseconds for forward, backward and the optimizer.
    fn whole_step(&mut self) -> Result<f64> {
        let start = Instant::now();
        self.update(self.gradients())?;
        Ok(1e3 * start.elapsed().as_secs_f64())
    }

    /// The milliseconds for the optimizer, from finished gradients.
    fn optimizer_alone(&mut self) -> Result<f64> {
        let gradients = self.gradients();
        self.wait()?;
        let start = Instant::now();
        self.update(gradients)?;
        Ok(1e3 * start.elapsed().as_secs_f64())
    }

    /// The optimizer's dispatches, from finished gradients.
    fn dispatches(&mut self) -> Result<f64> {
        let gradients = self.gradients();
        self.wait()?;
        log::set_max_level(log::LevelFilter::Trace);
        self.update(gradients)?;
        log::set_max_level(log::LevelFilter::Off);
        Ok(DISPATCHES.0.swap(0, Ordering::Relaxed) as f64)
    }
}

/// Counts the dispatches in wgpu's own trace, which sees burn's and wgfuse's alike.
struct Dispatches(AtomicUsize);

static DISPATCHES: Dispatches = Dispatches(AtomicUsize::new(0));

impl log::Log for Dispatches {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("wgpu_core")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata())
            && record.args().to_string().starts_with("ComputePass::dispatch")
        {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn flush(&self) {}
}
