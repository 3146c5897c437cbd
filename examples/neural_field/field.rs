//! A neural field: a hash grid whose features a small MLP turns into a colour.

use wgfuse::{
    ActiveRows, Adam, Engine, LossScale, Matmul, Muon, Optimizer, Params, Precision, Result,
    Tensor, check::Random, wgpu,
};

use super::kernel::Kernel;

/// The grid's levels, each twice as fine as the last, and the rows of two features at each.
const LEVELS: usize = 8;
const TABLE: usize = 4096;
/// The MLP's layers, each with its inputs and outputs.
const LAYERS: [(&str, usize, usize); 3] =
    [("first", 2 * LEVELS, 32), ("second", 32, 32), ("last", 32, 3)];

pub struct Field {
    pub params: Params,
    pub adam: Optimizer,
    points: Tensor,
    wanted: Tensor,
    colours: Tensor,
    forward: Vec<Pass>,
    backward: Vec<Pass>,
}

enum Pass {
    Own(Kernel),
    Product(Box<Matmul>),
}

impl Field {
    /// One that takes `batch` points at a time, a multiple of 64. Its hidden layers may take Muon.
    pub fn new(engine: &Engine, batch: usize, muon: Option<Muon>) -> Result<Self> {
        let mut tensors = Params::builder();
        for (name, inputs, outputs) in LAYERS {
            tensors = tensors.add(name, [outputs, inputs]);
        }
        let tensors = tensors.gradient_precision(Precision::I32).add("grid", [LEVELS * TABLE, 2]);
        let (params, mut random) = (tensors.build(engine)?, Random::new(0));
        for (name, shape) in params.tensors() {
            let spread = if name == "grid" { 0.01 } else { (2.0 / shape[1] as f32).sqrt() };
            let weights = random.normal(shape[0] * shape[1]).into_iter().map(|w| spread * w);
            params.weights(name)?.write(&Vec::from_iter(weights))?;
        }
        let mut adam = Optimizer::builder(Adam::new(0.01).betas((0.9, 0.99)).eps(1e-15))
            .loss_scale(LossScale::dynamic().initial(2_f64.powi(28)))
            .zero_gradients(true);
        if let Some(muon) = muon {
            adam = adam.group("hidden", ["first", "second"], muon);
        }
        let adam = adam.build(&params)?;
        Self::around(params, adam, batch)
    }

    /// Plans the passes of a model that exists.
    pub fn around(params: Params, adam: Optimizer, batch: usize) -> Result<Self> {
        let engine = params.engine();
        let (device, _) = engine.wgpu().expect("the engine is wgpu's");
        let source = format!("const LEVELS = {LEVELS}u; const TABLE = {TABLE}u;\n")
            + &wgfuse::scatter_wgsl("grid_gradient")?
            + include_str!("field.wgsl");
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let module =
            device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let own = |entry_point, width, tensors: &[(u32, &Tensor)]| {
            Kernel::new((device, &module), entry_point, batch * width, tensors).map(Pass::Own)
        };
        let product =
            |matmul: wgfuse::MatmulBuilder| matmul.build().map(|it| Pass::Product(it.into()));
        let zeros = |name, width| Tensor::zeros(engine, name, [batch, width]);

        let (points, wanted) = (zeros("points", 2)?, zeros("wanted", 3)?);
        let (mut x, mut dx) = (zeros("x", 2 * LEVELS)?, zeros("dx", 2 * LEVELS)?);
        let (grid, grid_gradient) = (params.weights("grid")?, params.gradient("grid")?);
        let mut forward = vec![own("encode", LEVELS, &[(0, &points), (1, &grid), (3, &x)])?];
        // This list is made from its end.
        let mut backward =
            vec![own("encode_backward", LEVELS, &[(0, &points), (2, &grid_gradient), (4, &dx)])?];
        for (index, (name, inputs, outputs)) in LAYERS.into_iter().enumerate() {
            if index > 0 {
                forward.push(own("relu", inputs, &[(3, &x)])?);
                backward.push(own("relu_backward", inputs, &[(3, &x), (4, &dx)])?);
            }
            let (w, dw) = (params.weights(name)?, params.gradient(name)?);
            let (y, dy) = (zeros("y", outputs)?, zeros("dy", outputs)?);
            forward.push(product(Matmul::builder(&x, &w, &y).transpose_b(true))?);
            backward.push(product(Matmul::builder(&dy, &w, &dx))?);
            backward.push(product(Matmul::builder(&dy, &x, &dw).transpose_a(true))?);
            (x, dx) = (y, dy);
        }
        backward.push(own(
            "loss_backward",
            3,
            &[(3, &x), (4, &dx), (5, &wanted), (6, &adam.loss_scale())],
        )?);
        backward.reverse();
        adam.warm_up()?;
        Ok(Self { params, adam, points, wanted, colours: x, forward, backward })
    }

    /// Takes one step towards the colours at some points, in one submit.
    pub fn train(&mut self, points: &[f32], wanted: &[f32]) -> Result<()> {
        let mut encoder = self.passes(points, Some(wanted))?;
        let rows = ActiveRows::new().with_gradient(["grid"]);
        self.adam.record_rows(&mut encoder, &mut self.params, &rows)?;
        self.submit(encoder);
        Ok(())
    }

    /// The colours at some points. Given the `wanted` ones, it leaves the gradients too.
    pub fn colours(&mut self, points: &[f32], wanted: Option<&[f32]>) -> Result<Vec<f32>> {
        let encoder = self.passes(points, wanted)?;
        self.submit(encoder);
        self.colours.read().wait()
    }

    fn passes(&mut self, points: &[f32], wanted: Option<&[f32]>) -> Result<wgpu::CommandEncoder> {
        self.points.write(points)?;
        wanted.iter().try_for_each(|wanted| self.wanted.write(wanted))?;
        let (device, _) = self.params.engine().wgpu().expect("the engine is wgpu's");
        let mut encoder = device.create_command_encoder(&Default::default());
        let backward = if wanted.is_some() { &mut self.backward[..] } else { &mut [] };
        for pass in self.forward.iter_mut().chain(backward) {
            match pass {
                Pass::Own(kernel) => kernel.record(&mut encoder),
                Pass::Product(matmul) => matmul.record(&mut encoder)?,
            }
        }
        Ok(encoder)
    }

    fn submit(&self, encoder: wgpu::CommandEncoder) {
        let (_, queue) = self.params.engine().wgpu().expect("the engine is wgpu's");
        queue.submit([encoder.finish()]);
    }
}

pub fn mean_squared_error(got: &[f32], wanted: &[f32]) -> f64 {
    got.iter().zip(wanted).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>() / wanted.len() as f64
}
