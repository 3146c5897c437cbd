//! What a caller with its own wgpu code would write.

use wgfuse::{
    BufferRange, Engine, Result, Tensor,
    wgpu::{self, BufferUsages, util::DeviceExt},
};

pub const USAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub fn buffer_with(engine: &Engine, values: &[f32], usage: BufferUsages) -> wgpu::Buffer {
    let contents = bytemuck::cast_slice(values);
    engine.wgpu().unwrap().0.create_buffer_init(&wgpu::util::BufferInitDescriptor {
        label: None,
        contents,
        usage,
    })
}

pub fn buffer(engine: &Engine, values: &[f32]) -> wgpu::Buffer {
    buffer_with(engine, values, USAGE)
}

/// `len` elements from element `start`.
pub fn range(buffer: &wgpu::Buffer, start: usize, len: usize) -> BufferRange {
    BufferRange::new(buffer, 4 * start as u64..4 * (start + len) as u64)
}

/// Puts `values` in memory of the caller's on either kind of device, and gives ranges of it.
pub fn ranges(engine: &Engine, values: &[f32]) -> Box<dyn Fn(usize, usize) -> BufferRange> {
    #[cfg(feature = "cudarc")]
    if let Some(stream) = engine.cuda() {
        let slice = std::sync::Arc::new(stream.clone_htod(values).unwrap());
        return Box::new(move |start, len| {
            BufferRange::from_cuda(&slice, 4 * start as u64..4 * (start + len) as u64)
        });
    }
    let buffer = buffer(engine, values);
    Box::new(move |start, len| range(&buffer, start, len))
}

pub fn read(engine: &Engine, buffer: &wgpu::Buffer) -> Result<Vec<f32>> {
    Tensor::from_buffer(engine, "all", [buffer.size() as usize / 4], buffer)?.read().wait()
}

pub fn encoder(engine: &Engine) -> wgpu::CommandEncoder {
    engine.wgpu().unwrap().0.create_command_encoder(&Default::default())
}

pub fn submit(engine: &Engine, encoder: wgpu::CommandEncoder) {
    engine.wgpu().unwrap().1.submit([encoder.finish()]);
}

/// Records one workgroup of a shader.
pub fn dispatch(
    engine: &Engine,
    encoder: &mut wgpu::CommandEncoder,
    wgsl: &str,
    bindings: &[wgpu::BindingResource],
) {
    let device = engine.wgpu().unwrap().0;
    let source = wgpu::ShaderSource::Wgsl(wgsl.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = (0..)
        .zip(bindings)
        .map(|(binding, r)| wgpu::BindGroupEntry { binding, resource: r.clone() });
    let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries.collect::<Vec<_>>(),
    });
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bind_group, &[]);
    pass.dispatch_workgroups(1, 1, 1);
}

/// An engine on a device whose buffers are larger than its bindings, as the defaults are.
pub fn with_small_bindings(rig: &crate::rig::Rig) -> Result<Engine> {
    let max_storage_buffer_binding_size = 4 * crate::rig::TIGHT as u64;
    rig.builder
        .clone()
        .limits(wgpu::Limits { max_storage_buffer_binding_size, ..Default::default() })
        .build()
}
