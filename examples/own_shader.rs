//! The least that trains with a shader of your own: its gradient and wgfuse's step, in one encoder.
//!
//! `cargo run --example own_shader` needs an adapter, and a software one will do.

use wgfuse::{Adam, BackendKind, Engine, Optimizer, Params, wgpu};

/// The gradient of the mean squared error of a cubic against a sine, for each coefficient.
const GRADIENT: &str = "
@group(0) @binding(0) var<storage, read> weights: vec4f;
@group(0) @binding(1) var<storage, read_write> gradient: vec4f;

@compute @workgroup_size(1)
fn main() {
    gradient = vec4f();
    for (var x = -1.0; x <= 1.0; x += 0.125) {
        let powers = vec4(1.0, x, x * x, x * x * x);
        gradient += (dot(weights, powers) - sin(x)) * powers * 2.0 / 17.0;
    }
}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // An app that has a device already calls `Engine::from_wgpu(&device, &queue)`.
    let engine = Engine::builder().backend(BackendKind::Wgpu).build()?;
    let (device, queue) = engine.wgpu().ok_or("no device")?;
    let mut params = Params::builder().add("cubic", [4]).build(&engine)?;
    let mut adam = Optimizer::builder(Adam::new(0.05)).build(&params)?;
    let (weights, gradient) = (params.weights("cubic")?, params.gradient("cubic")?);

    let source = wgpu::ShaderSource::Wgsl(GRADIENT.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[
            wgpu::BindGroupEntry { binding: 0, resource: weights.binding()? },
            wgpu::BindGroupEntry { binding: 1, resource: gradient.binding()? },
        ],
    });

    let mut encoder = device.create_command_encoder(&Default::default());
    for _ in 0..400 {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bind_group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        adam.record(&mut encoder, &mut params)?;
    }
    queue.submit([encoder.finish()]);

    let cubic = weights.read().wait()?;
    println!("sin x ≈ {:.3}·x {:+.3}·x³, on {engine}", cubic[1], cubic[3]);
    assert!((cubic[1] - 1.0).abs() < 0.01 && (cubic[3] + 0.157).abs() < 0.01);
    Ok(())
}
