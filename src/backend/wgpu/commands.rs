//! Lists of commands. Building one does all that can fail, so recording it cannot leave a caller's
//! encoder with half a step.

use bytemuck::Pod;

use super::{Gpu, kernel::Kernel};
use crate::{
    Result,
    backend::{Target, View},
};

/// Words between two dispatches' arguments: the strictest alignment that a device may ask for.
const ARGS_STRIDE: usize = 64;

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
    kernel: Kernel,
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    grid: [u32; 3],
}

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
    args: Vec<u32>,
}

impl<'a> Commands<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        Self { gpu, entries: Vec::new(), args: Vec::new() }
    }

    pub fn push(&mut self, command: Command) {
        self.entries.push(Entry::Ready(command));
    }

    pub fn copy(&mut self, from: View, to: View) {
        self.push(Command::Copy { from, to });
    }

    /// Dispatches `workgroups` workgroups, if that is any. Each binding is aligned, and not empty.
    pub fn launch(
        &mut self,
        kernel: Kernel,
        args: impl Pod,
        bindings: Vec<View>,
        workgroups: usize,
    ) -> Result<()> {
        if workgroups > 0 {
            let grid = self.gpu.limits.grid(workgroups)?;
            self.entries.push(Entry::Launch { kernel, bindings, grid });
            self.args.extend_from_slice(bytemuck::cast_slice(&[args]));
            self.args.resize(self.args.len().next_multiple_of(ARGS_STRIDE), 0);
        }
        Ok(())
    }

    /// Dispatches at least `threads` threads.
    pub fn launch_threads(
        &mut self,
        kernel: Kernel,
        args: impl Pod,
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
        let Self { gpu, entries, args } = self;
        let mut slots = Vec::new();
        for args in args.chunks(gpu.limits.binding / ARGS_STRIDE * ARGS_STRIDE) {
            let buffer = gpu.filled("arguments", args, wgpu::BufferUsages::UNIFORM)?;
            slots.extend(
                crate::data::split(0..args.len(), ARGS_STRIDE).map(|slot| buffer.slice(slot)),
            );
        }
        let mut slots = slots.into_iter();
        let command = |entry| match entry {
            Entry::Ready(command) => Ok(command),
            Entry::Launch { kernel, bindings, grid } => {
                let views: Vec<_> = slots.next().into_iter().chain(bindings).collect();
                gpu.bind(kernel, &views, grid).map(Command::Dispatch)
            }
        };
        entries.into_iter().map(command).collect()
    }
}

impl Gpu {
    fn bind(&self, kernel: Kernel, views: &[View], grid: [u32; 3]) -> Result<Dispatch> {
        let compiled = self.pipeline(kernel)?;
        let entries = (0..)
            .zip(views)
            .map(|(binding, view)| wgpu::BindGroupEntry { binding, resource: view.binding() });
        let bind_group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some("wgfuse"),
            layout: &compiled.layout,
            entries: &entries.collect::<Vec<_>>(),
        });
        self.count(|counters| counters.bind_groups += 1);
        Ok(Dispatch { kernel, pipeline: compiled.pipeline, bind_group, grid })
    }

    /// Records `commands` into the target, or submits them.
    pub(super) fn execute(&self, commands: &[Command], target: Target<'_>) -> Result<()> {
        self.guarded(|| {
            match target {
                Some(encoder) => self.record(commands, encoder),
                None => {
                    let parts = commands.split(|command| matches!(command, Command::Flush));
                    for part in parts.filter(|part| !part.is_empty()) {
                        self.submit(Some(self.encode(part)));
                    }
                }
            }
            Ok(())
        })
    }

    pub(super) fn encode(&self, commands: &[Command]) -> wgpu::CommandEncoder {
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("wgfuse") };
        let mut encoder = self.device.create_command_encoder(&descriptor);
        self.record(commands, &mut encoder);
        encoder
    }

    fn record(&self, commands: &[Command], encoder: &mut wgpu::CommandEncoder) {
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch(_));
        for run in commands.chunk_by(|a, b| is_dispatch(a) && is_dispatch(b)) {
            match &run[0] {
                Command::Clear(view) => {
                    encoder.clear_buffer(
                        view.buffer.wgpu(),
                        bytes(view.offset),
                        Some(bytes(view.len)),
                    );
                }
                Command::Copy { from, to } => encoder.copy_buffer_to_buffer(
                    from.buffer.wgpu(),
                    bytes(from.offset),
                    to.buffer.wgpu(),
                    bytes(to.offset),
                    bytes(from.len),
                ),
                Command::Dispatch(_) => self.record_pass(run, encoder),
                Command::Flush => {}
            }
        }
    }

    fn record_pass(&self, dispatches: &[Command], encoder: &mut wgpu::CommandEncoder) {
        let descriptor =
            wgpu::ComputePassDescriptor { label: Some("wgfuse"), timestamp_writes: None };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        for command in dispatches {
            let Command::Dispatch(Dispatch { kernel, pipeline, bind_group, grid }) = command else {
                continue;
            };
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(grid[0], grid[1], grid[2]);
            self.count(|counters| {
                counters.dispatches += 1;
                counters.update_dispatches += u64::from(matches!(kernel, Kernel::Update(..)));
            });
        }
    }
}

fn bytes(words: usize) -> u64 {
    4 * words as u64
}
