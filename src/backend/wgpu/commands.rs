//! Lists of commands. Building one does all that can fail, so recording it cannot leave a caller's
//! encoder with half a step.

use std::sync::Arc;

use encase::{ShaderType, UniformBuffer, internal::WriteInto};

use super::{Gpu, binding_cache::BindingCache, kernel::Kernel};
use crate::{Result, backend::View, memory::split};

#[derive(Clone)]
pub(super) enum Command {
    Clear(View),
    Copy {
        from: View,
        to: View,
    },
    Dispatch(Dispatch),
    /// Ends a submit, unless the encoder is the caller's, so that none outlasts a driver's patience.
    Flush,
}

#[derive(Clone)]
pub(super) struct Dispatch {
    pub kernel: Kernel,
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    grid: [u32; 3],
    /// What that binds, which must not be destroyed yet.
    views: Arc<[View]>,
}

impl Dispatch {
    pub fn record_pass(
        dispatches: &[&Self],
        encoder: &mut wgpu::CommandEncoder,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) {
        let descriptor = wgpu::ComputePassDescriptor { label: Some("wgfuse"), timestamp_writes };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        for &Self { pipeline, bind_group, grid: [x, y, z], .. } in dispatches {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }
}

impl Command {
    pub fn views(&self) -> Vec<&View> {
        match self {
            Self::Clear(view) => vec![view],
            Self::Copy { from, to } => vec![from, to],
            Self::Dispatch(dispatch) => dispatch.views.iter().collect(),
            Self::Flush => Vec::new(),
        }
    }
}

/// Commands that are ready to go among others of the same device.
pub(crate) struct Recording(pub(super) Vec<Command>);

enum Entry {
    Ready(Command),
    /// Waits for its arguments to be uploaded with all the others.
    Launch {
        kernel: Kernel,
        bindings: Vec<View>,
        grid: [u32; 3],
    },
}

pub(super) struct Commands<'a> {
    pub gpu: &'a Gpu,
    entries: Vec<Entry>,
    /// Each launch's.
    args: Vec<Vec<u32>>,
}

impl<'a> Commands<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        Self { gpu, entries: Vec::new(), args: Vec::new() }
    }

    pub fn push(&mut self, command: Command) {
        self.entries.push(Entry::Ready(command));
    }

    pub fn extend(&mut self, Recording(commands): Recording) {
        self.entries.extend(commands.into_iter().map(Entry::Ready));
    }

    pub fn copy(&mut self, from: View, to: View) {
        self.push(Command::Copy { from, to });
    }

    /// Puts `words` at the start of `to`, in its turn among the commands.
    pub fn write(&mut self, to: &View, words: &[u32]) -> Result<()> {
        for part in split(0..words.len(), self.gpu.limits.binding) {
            let staged =
                self.gpu.filled("a write", &words[part.clone()], wgpu::BufferUsages::COPY_SRC)?;
            self.copy(staged.slice(0..part.len()), to.slice(part));
        }
        Ok(())
    }

    /// Dispatches `workgroups` workgroups, if that is any. Each binding is aligned, and not empty.
    pub fn launch(
        &mut self,
        kernel: Kernel,
        args: impl ShaderType + WriteInto,
        bindings: Vec<View>,
        workgroups: usize,
    ) -> Result<()> {
        let mut uniform = UniformBuffer::new(Vec::<u8>::new());
        uniform.write(&args).expect("a vector grows to fit");
        if workgroups > 0 {
            let grid = self.gpu.limits.grid(workgroups)?;
            self.entries.push(Entry::Launch { kernel, bindings, grid });
            self.args.push(bytemuck::pod_collect_to_vec(&uniform.into_inner()));
        }
        Ok(())
    }

    /// Dispatches at least `threads` threads.
    pub fn launch_threads(
        &mut self,
        kernel: Kernel,
        args: impl ShaderType + WriteInto,
        bindings: Vec<View>,
        threads: usize,
    ) -> Result<()> {
        self.launch(kernel, args, bindings, threads.div_ceil(kernel.threads(self.gpu.profile)))
    }

    /// The least bindable view around `view`, and where `view` starts in it.
    pub fn window(&self, view: &View) -> (View, u32) {
        let lead = view.offset % self.gpu.limits.alignment;
        let buffer = view.buffer.clone();
        (View { buffer, offset: view.offset - lead, len: lead + view.len }, lead as u32)
    }

    pub fn finish(self) -> Result<Vec<Command>> {
        self.finish_cached(&mut BindingCache::default(), &[])
    }

    /// Takes what it can from `cache`, and leaves there all that binds none of the `passing` buffers.
    pub fn finish_cached(self, cache: &mut BindingCache, passing: &[View]) -> Result<Vec<Command>> {
        let Self { gpu, entries, args } = self;
        let args = Vec::from_iter(args.iter().map(Vec::as_slice));
        let mut args = cache.place_args(gpu, &args)?.into_iter();
        let is_passing = |view: &View| passing.iter().any(|other| other.buffer == view.buffer);
        let command = |entry| match entry {
            Entry::Ready(command) => Ok(command),
            Entry::Launch { kernel, bindings, grid } => {
                let views: Arc<[_]> = args.next().into_iter().chain(bindings).collect();
                let compiled = gpu.pipeline(kernel)?;
                let create = || gpu.bind(&compiled.layout, &views);
                let bind_group = match views.iter().any(is_passing) {
                    true => create(),
                    false => cache.bind_group((kernel, views.clone()), create),
                };
                let pipeline = compiled.pipeline;
                Ok(Command::Dispatch(Dispatch { kernel, pipeline, bind_group, grid, views }))
            }
        };
        entries.into_iter().map(command).collect()
    }
}

impl Gpu {
    fn bind(&self, layout: &wgpu::BindGroupLayout, views: &[View]) -> wgpu::BindGroup {
        let entries = (0..)
            .zip(views)
            .map(|(binding, view)| wgpu::BindGroupEntry { binding, resource: view.binding() });
        self.count(|counters| counters.bind_groups += 1);
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some("wgfuse"),
            layout,
            entries: &entries.collect::<Vec<_>>(),
        })
    }
}
