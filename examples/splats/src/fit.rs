//! The training. The app's own passes and wgfuse's steps and edits all go into one encoder.

use image::RgbaImage;
use wgfuse::{
    ActiveRows, Edit, Engine, Optimizer, Params, Readback, Result, RowSource, Rule, Tensor,
    wgpu::{self, BindingResource::TextureView, CommandEncoder, TextureUsages, util::DeviceExt},
};

use crate::kernel::Kernel;

/// The sides of the picture, of the window that one step trains on, and of a workgroup's tile.
pub const SIDE: u32 = 256;
pub const WINDOW: u32 = SIDE / 2;
const TILE: u32 = 16;
const ROWS_AT_ONCE: u32 = 64;

/// Splats along each side, at the start.
const GRID: u32 = 16;
const MAX_SPLATS: u32 = 1024;
const GROW_EVERY: u32 = 36;
const GROW_BY: u32 = 64;
/// How fast each of a splat's numbers learns: its centre, log size, colour and angle.
const PACES: [f64; 8] = [10.0, 10.0, 1.0, 1.0, 0.5, 0.5, 0.5, 2.0];

pub struct Fit {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pub params: Params,
    pub optimizer: Optimizer,
    pub growing: bool,
    step: u32,

    forward: Kernel,
    backward: Kernel,
    choose: Kernel,
    split: Kernel,

    pub goal: wgpu::TextureView,
    pub drawn: wgpu::TextureView,
    errors: Tensor,
    tile_losses: Tensor,
    tallies: Tallies,
}

/// What the backward pass notes for each splat.
struct Tallies {
    /// The optimizer's mask: whether it reaches this step's window.
    in_view: Tensor,
    /// How hard its centre has been pulled since the last edit.
    scores: Tensor,
}

impl Tallies {
    fn new(engine: &Engine, splats: u32) -> Result<Self> {
        let zeros = |name| Tensor::zeros(engine, name, [splats as usize]);
        Ok(Self { in_view: zeros("in view")?, scores: zeros("scores")? })
    }
}

impl Fit {
    pub fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        picture: &RgbaImage,
        rule: Rule,
    ) -> Result<Self> {
        let engine =
            Engine::builder().adapter_info(device.adapter_info()).build_on(device, queue)?;
        let params = Params::builder().add("splats", [0, 8]).build(&engine)?;
        let optimizer = Optimizer::builder(rule).column_scales("default", PACES);
        let optimizer = optimizer.skip_non_finite(true).build(&params)?;

        let header = format!(
            "const SIDE = {SIDE}u; const TILE = {TILE}u; const MAX_SPLATS = {MAX_SPLATS}u;
            const ROWS_AT_ONCE = {ROWS_AT_ONCE}u; {}",
            include_str!("splat.wgsl")
        );
        let kernel = |label, source| Kernel::new(device, label, format!("{header}{source}"));
        let mut fit = Self {
            device: device.clone(),
            queue: queue.clone(),
            params,
            optimizer,
            growing: true,
            step: 0,
            forward: kernel("forward", include_str!("forward.wgsl")),
            backward: kernel("backward", include_str!("backward.wgsl")),
            choose: kernel("choose", include_str!("choose.wgsl")),
            split: kernel("split", include_str!("split.wgsl")),
            goal: texture(device, queue, picture),
            drawn: texture(device, queue, picture),
            errors: Tensor::zeros(&engine, "errors", [SIDE.pow(2) as usize, 4])?,
            tile_losses: Tensor::zeros(&engine, "losses", [(SIDE / TILE).pow(2) as usize])?,
            tallies: Tallies::new(&engine, 0)?,
        };
        fit.restart().map(|()| fit)
    }

    pub fn count(&self) -> u32 {
        self.tallies.in_view.shape()[0] as u32
    }

    /// Goes back to a few splats in a grey grid, and to an optimizer that has taken no step.
    pub fn restart(&mut self) -> Result<()> {
        let count = GRID * GRID;
        let rows = (0..count).map(|_| RowSource::Zero);
        self.optimizer.edit(&mut self.params, Edit::new().rebuild("splats", rows))?;
        self.optimizer.edit(&mut self.params, Edit::new().reset("splats"))?;
        self.tallies = Tallies::new(self.params.engine(), count)?;
        self.step = 0;

        let spacing = (SIDE / GRID) as f32;
        let splats = (0..count).flat_map(|i| {
            let [x, y] = [i % GRID, i / GRID].map(|at| (at as f32 + 0.5) * spacing);
            [x, y, (0.6 * spacing).ln(), (0.5 * spacing).ln(), 0.2, 0.2, 0.2, i as f32]
        });
        self.params.weights("splats")?.write(&Vec::from_iter(splats))
    }

    /// Submits some steps and then draws the whole picture, without waiting. The parts of its loss
    /// arrive later.
    pub fn advance(&mut self, steps: u32) -> Result<Readback<Vec<f32>>> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        for _ in 0..steps {
            self.train(&mut encoder)?;
            self.step += 1;
            if self.growing && self.step.is_multiple_of(GROW_EVERY) && self.count() < MAX_SPLATS {
                self.grow(&mut encoder, MAX_SPLATS.min(self.count() + GROW_BY))?;
            }
        }
        self.draw(&mut encoder, [0, 0], SIDE)?;
        self.queue.submit([encoder.finish()]);
        Ok(self.tile_losses.read())
    }

    /// The corner of the next step's window. Nine overlap, and take turns as a scene's cameras do.
    pub fn corner(&self) -> [u32; 2] {
        // A stride of 4 keeps successive windows apart.
        let turn = self.step % 9 * 4 % 9;
        [turn % 3, turn / 3].map(|at| at * WINDOW / 2)
    }

    /// Records one step, of only the splats that reach its window.
    fn train(&mut self, encoder: &mut CommandEncoder) -> Result<()> {
        let window = self.draw(encoder, self.corner(), WINDOW)?;
        let (splats, gradients) = (self.params.weights("splats")?, self.params.gradient("splats")?);
        let resources = [
            window.as_entire_binding(),
            splats.binding()?,
            self.errors.binding()?,
            gradients.binding()?,
            self.tallies.in_view.binding()?,
            self.tallies.scores.binding()?,
        ];
        self.backward.record(encoder, &resources, [self.count(), 1]);

        let in_view = ActiveRows::new().mask(["splats"], &self.tallies.in_view);
        self.optimizer.record_rows(encoder, &mut self.params, &in_view)
    }

    /// Prunes some splats and splits others, so that there are `count`. The edit submits the encoder.
    fn grow(&mut self, encoder: &mut CommandEncoder, count: u32) -> Result<()> {
        let workgroups = [count.div_ceil(ROWS_AT_ONCE), 1];
        let sources = Tensor::zeros(self.params.engine(), "sources", [count as usize])?;
        let old = self.params.weights("splats")?;
        let resources = [old.binding()?, self.tallies.scores.binding()?, sources.binding()?];
        self.choose.record(encoder, &resources, workgroups);

        let edit = Edit::new().rebuild_from("splats", &sources);
        self.optimizer.record_edit(encoder, &mut self.params, edit)?;
        self.tallies = Tallies::new(self.params.engine(), count)?;

        let new = self.params.weights("splats")?;
        self.split.record(encoder, &[sources.binding()?, new.binding()?], workgroups);
        Ok(())
    }

    /// Records the forward pass over a square of whole tiles, and returns that as a shader's `Box`.
    fn draw(
        &self,
        encoder: &mut CommandEncoder,
        [x, y]: [u32; 2],
        side: u32,
    ) -> Result<wgpu::Buffer> {
        // A buffer for each, since writes to a shared one would all land before the encoder runs.
        let window = self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: Some("window"),
            contents: [x, y, x + side, y + side].map(u32::to_le_bytes).as_flattened(),
            usage: wgpu::BufferUsages::UNIFORM,
        });
        let splats = self.params.weights("splats")?;
        let resources = [
            window.as_entire_binding(),
            splats.binding()?,
            TextureView(&self.goal),
            TextureView(&self.drawn),
            self.errors.binding()?,
            self.tile_losses.binding()?,
        ];
        self.forward.record(encoder, &resources, [side / TILE; 2]);
        Ok(window)
    }
}

fn texture(device: &wgpu::Device, queue: &wgpu::Queue, picture: &RgbaImage) -> wgpu::TextureView {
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
    let texture = device.create_texture_with_data(queue, &descriptor, Default::default(), picture);
    texture.create_view(&Default::default())
}
