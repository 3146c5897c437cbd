//! The yardstick for Adam on wgpu: a shader that moves the same bytes and computes next to nothing.

use wgfuse::{Engine, Params, Piece, wgpu};

use super::Clock;
use crate::output::Outcome;

const SOURCE: &str = "
@group(0) @binding(0) var<storage, read_write> p: array<vec4f>;
@group(0) @binding(1) var<storage, read> g: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> m: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> v: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let end = min((group.x + 1) * VECTORS, arrayLength(&p));
    for (var i = group.x * VECTORS + thread; i < end; i += THREADS) {
        let gradient = g[i];
        p[i] += gradient;
        m[i] += gradient;
        v[i] += gradient;
    }
}";

/// For each workgroup: enough that the largest binding takes under 65,535 of them.
const VECTORS: usize = 4096;

/// The least time over a few sizes of workgroup, in milliseconds.
pub fn time(
    engine: &Engine,
    (device, queue): (&wgpu::Device, &wgpu::Queue),
    len: usize,
    clock: Clock,
) -> Outcome<f64> {
    let mut arrays = Vec::new();
    for _ in 0..2 {
        let pair = Params::builder().add("array", [len.div_ceil(4), 4]).build(engine)?;
        arrays.extend([pair.weights("array")?.pieces()?, pair.gradient("array")?.pieces()?]);
    }
    let mut least = f64::INFINITY;
    for threads in [8, 64, 256] {
        let pipeline = compile(device, threads);
        let dispatches = Vec::from_iter((0..arrays[0].len()).map(|index| {
            let pieces = Vec::from_iter(arrays.iter().map(|pieces| &pieces[index]));
            (bind(device, &pipeline, &pieces), pieces[0].elements().len().div_ceil(4 * VECTORS))
        }));
        least = least.min(clock.median_ms(|| {
            let mut encoder = device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            for (bind_group, workgroups) in &dispatches {
                pass.set_bind_group(0, bind_group, &[]);
                pass.dispatch_workgroups(*workgroups as u32, 1, 1);
            }
            drop(pass);
            queue.submit([encoder.finish()]);
            Ok(engine.wait()?)
        })?);
    }
    Ok(least)
}

fn compile(device: &wgpu::Device, threads: usize) -> wgpu::ComputePipeline {
    let text = format!("const THREADS = {threads}u; const VECTORS = {VECTORS}u; {SOURCE}");
    let source = wgpu::ShaderSource::Wgsl(text.into());
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("plain shader"),
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    })
}

fn bind(
    device: &wgpu::Device,
    pipeline: &wgpu::ComputePipeline,
    pieces: &[&Piece],
) -> wgpu::BindGroup {
    let entries = (0..)
        .zip(pieces)
        .map(|(binding, piece)| wgpu::BindGroupEntry { binding, resource: piece.binding() });
    device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries.collect::<Vec<_>>(),
    })
}
