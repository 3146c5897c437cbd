//! An entry point of the app's own shader, bound to its tensors.

use wgfuse::{Result, Tensor, wgpu};

pub struct Kernel {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    workgroups: u32,
}

impl Kernel {
    /// `threads` is a multiple of 64.
    pub fn new(
        (device, module): (&wgpu::Device, &wgpu::ShaderModule),
        entry_point: &str,
        threads: usize,
        tensors: &[(u32, &Tensor)],
    ) -> Result<Self> {
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(entry_point),
            layout: None,
            module,
            entry_point: Some(entry_point),
            compilation_options: Default::default(),
            cache: None,
        });
        let entries = tensors.iter().map(|&(binding, tensor)| {
            Ok(wgpu::BindGroupEntry { binding, resource: tensor.binding()? })
        });
        let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some(entry_point),
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Result<Vec<_>>>()?,
        });
        Ok(Self { pipeline, bind_group, workgroups: threads as u32 / 64 })
    }

    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(self.workgroups, 1, 1);
    }
}
