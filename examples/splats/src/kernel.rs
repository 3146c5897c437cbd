use wgfuse::wgpu;

pub struct Kernel {
    device: wgpu::Device,
    pipeline: wgpu::ComputePipeline,
}

impl Kernel {
    pub fn new(device: &wgpu::Device, label: &str, source: String) -> Self {
        let (label, source) = (Some(label), wgpu::ShaderSource::Wgsl(source.into()));
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        Self { device: device.clone(), pipeline }
    }

    /// Makes its bind group anew each time, since an edit moves the tensors.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        resources: &[wgpu::BindingResource<'_>],
        [x, y]: [u32; 2],
    ) {
        let entries = (0..).zip(resources.iter().cloned());
        let entries = entries.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let bind_group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &Vec::from_iter(entries),
        });
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &bind_group, &[]);
        pass.dispatch_workgroups(x, y, 1);
    }
}
