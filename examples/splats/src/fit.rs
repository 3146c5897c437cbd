//! The training: the app's own forward and backward passes, then wgfuse's step, in one encoder.

use eframe::egui_wgpu::RenderState;
use image::RgbaImage;
use wgfuse::{
    Engine, Optimizer, Params, Readback, Result, Rule, Tensor,
    wgpu::{self, BindingResource, BufferUsages, TextureUsages, util::DeviceExt},
};

pub const SIDE: u32 = 256;
/// Along each side, at the start.
const GRID: u32 = 32;
pub const SPLATS: u32 = GRID * GRID;
const TILES: u32 = SIDE / 16;
/// How fast each of a splat's numbers learns: its centre, log size, colour and angle.
const PACES: [f64; 8] = [10.0, 10.0, 1.0, 1.0, 0.5, 0.5, 0.5, 2.0];

pub struct Fit {
    gpu: RenderState,
    params: Params,
    pub optimizer: Optimizer,
    /// Each with its workgroups.
    passes: [(wgpu::ComputePipeline, wgpu::BindGroup, [u32; 2]); 2],
    tile_losses: Tensor,
    pub goal: wgpu::TextureView,
    pub drawn: wgpu::TextureView,
}

impl Fit {
    pub fn new(gpu: &RenderState, picture: &RgbaImage, rule: Rule) -> Result<Self> {
        let device = &gpu.device;
        let engine = Engine::builder().adapter_info(gpu.adapter.get_info());
        let engine = engine.build_on(device, &gpu.queue)?;
        let params = Params::builder().add("splats", [SPLATS as usize, 8]).build(&engine)?;
        let optimizer = Optimizer::builder(rule).column_scales("default", PACES);
        let optimizer = optimizer.skip_non_finite(true).build(&params)?;

        let [goal, drawn] = [(); 2].map(|()| texture(gpu, picture));
        let [errors, losses] = [16 * SIDE * SIDE, 4 * TILES * TILES].map(|size| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: size.into(),
                usage: BufferUsages::STORAGE | BufferUsages::COPY_SRC,
                mapped_at_creation: false,
            })
        });
        let (splats, gradients) = (params.weights("splats")?, params.gradient("splats")?);
        let view = BindingResource::TextureView;
        let [errors_binding, losses_binding] = [&errors, &losses].map(|b| b.as_entire_binding());
        let forward =
            [splats.binding()?, view(&goal), view(&drawn), errors_binding.clone(), losses_binding];
        let backward = [splats.binding()?, view(&goal), errors_binding, gradients.binding()?];
        let passes = [
            pass(device, include_str!("forward.wgsl"), &forward, [TILES, TILES]),
            pass(device, include_str!("backward.wgsl"), &backward, [SPLATS, 1]),
        ];

        let tile_losses = Tensor::from_buffer(&engine, "losses", [TILES.pow(2) as usize], &losses)?;
        let mut fit =
            Self { gpu: gpu.clone(), params, optimizer, passes, tile_losses, goal, drawn };
        fit.restart().map(|()| fit)
    }

    /// Lays the splats out in a grey grid, and has the optimizer forget them.
    pub fn restart(&mut self) -> Result<()> {
        let spacing = (SIDE / GRID) as f32;
        let splats = (0..SPLATS).flat_map(|i| {
            let [x, y] = [i % GRID, i / GRID].map(|at| (at as f32 + 0.5) * spacing);
            [x, y, (0.6 * spacing).ln(), (0.5 * spacing).ln(), 0.2, 0.2, 0.2, i as f32]
        });
        self.params.weights("splats")?.write(&Vec::from_iter(splats))?;
        self.optimizer.edit(&mut self.params, wgfuse::Edit::new().reset("splats"))
    }

    /// Submits some steps without waiting. The parts of the last one's loss arrive later.
    pub fn advance(&mut self, steps: u32) -> Result<Readback<Vec<f32>>> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        for _ in 0..steps {
            for (pipeline, bind_group, [x, y]) in &self.passes {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, bind_group, &[]);
                pass.dispatch_workgroups(*x, *y, 1);
            }
            self.optimizer.record(&mut encoder, &mut self.params)?;
        }
        self.gpu.queue.submit([encoder.finish()]);
        Ok(self.tile_losses.read())
    }
}

fn texture(gpu: &RenderState, picture: &RgbaImage) -> wgpu::TextureView {
    let descriptor = wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: SIDE, height: SIDE, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: TextureUsages::TEXTURE_BINDING | TextureUsages::STORAGE_BINDING,
        view_formats: &[],
    };
    let texture =
        gpu.device.create_texture_with_data(&gpu.queue, &descriptor, Default::default(), picture);
    texture.create_view(&Default::default())
}

fn pass(
    device: &wgpu::Device,
    stage: &str,
    resources: &[BindingResource<'_>],
    workgroups: [u32; 2],
) -> (wgpu::ComputePipeline, wgpu::BindGroup, [u32; 2]) {
    let source = format!("const SPLATS = {SPLATS}u;\n{}{stage}", include_str!("splat.wgsl"));
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = (0..).zip(resources.iter().cloned());
    let entries = entries.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
    let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &Vec::from_iter(entries),
    });
    (pipeline, bind_group, workgroups)
}
