//! The pipeline cache: each kernel variant is compiled once for each engine.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{
    Gpu,
    kernel::{Access, Kernel},
};
use crate::Result;

pub(super) type Cache = Mutex<HashMap<Kernel, Pipeline>>;

#[derive(Clone)]
pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

impl Gpu {
    pub(super) fn pipeline(&self, kernel: Kernel) -> Result<Pipeline> {
        let mut cache = self.pipelines.lock();
        if let Some(pipeline) = cache.get(&kernel) {
            self.count(|counters| counters.pipeline_hits += 1);
            return Ok(pipeline.clone());
        }
        let pipeline = self.guarded(|| Ok(compile(self, kernel)))?;
        self.count(|counters| counters.pipeline_misses += 1);
        cache.insert(kernel, pipeline.clone());
        Ok(pipeline)
    }
}

fn compile(Gpu { device, profile, driver_cache, .. }: &Gpu, kernel: Kernel) -> Pipeline {
    let name = format!("wgfuse {kernel:?}");
    let label = Some(name.as_str());
    let storage = |access| wgpu::BufferBindingType::Storage { read_only: access == Access::Read };
    let types = [wgpu::BufferBindingType::Uniform].into_iter();
    let types = types.chain(kernel.bindings().into_iter().map(storage));
    let entries = (0..).zip(types).map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    });
    let entries: Vec<_> = entries.collect();
    let layout = device
        .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });

    let source = wgpu::ShaderSource::Wgsl(kernel.source(*profile).into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        })),
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
        entry_point: Some("main"),
        // Every kernel writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: driver_cache.as_ref(),
    });
    Pipeline { pipeline, layout }
}
