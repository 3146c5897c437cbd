//! Putting commands into an encoder: the caller's, or ones of our own that are submitted at once.

use super::{
    Gpu,
    commands::{Command, Dispatch},
    kernel::Kernel,
};
use crate::{Result, backend::Target};

/// Metal loses its device at 4,096 command buffers that are not yet submitted, and wgpu may open
/// two for one command.
const MAX_COMMANDS_A_SUBMIT: usize = 512;

impl Gpu {
    /// Records `commands` into the target, or submits them.
    pub(super) fn execute(&self, commands: &[Command], target: Target<'_>) -> Result<()> {
        self.guarded(|| {
            match target {
                Some(encoder) => {
                    commands.iter().flat_map(Command::views).for_each(|view| view.buffer.share());
                    self.record(commands, encoder);
                }
                None => _ = self.submit_all(commands),
            }
            Ok(())
        })
    }

    /// Gives the last of the submissions, if there were any commands.
    pub(super) fn submit_all(&self, commands: &[Command]) -> Option<wgpu::SubmissionIndex> {
        let parts = commands.split(|command| matches!(command, Command::Flush));
        parts.flat_map(|part| part.chunks(MAX_COMMANDS_A_SUBMIT)).fold(None, |_, part| {
            let descriptor = wgpu::CommandEncoderDescriptor { label: Some("wgfuse") };
            let mut encoder = self.device.create_command_encoder(&descriptor);
            self.record(part, &mut encoder);
            Some(self.submit(Some(encoder)))
        })
    }

    pub(super) fn submit(&self, encoder: Option<wgpu::CommandEncoder>) -> wgpu::SubmissionIndex {
        self.count(|counters| counters.submits += 1);
        let submission = self.queue.submit(encoder.map(wgpu::CommandEncoder::finish));
        self.backlog.lock().submit(&submission);
        submission
    }

    /// Dispatches in a row share a pass.
    fn record(&self, commands: &[Command], encoder: &mut wgpu::CommandEncoder) {
        let mut pending = Vec::new();
        for command in commands {
            match command {
                Command::Dispatch(dispatch) => pending.push(dispatch),
                Command::Flush => {}
                Command::Clear(view) => {
                    self.record_dispatches(&std::mem::take(&mut pending), encoder);
                    let (offset, size) = (bytes(view.offset), Some(bytes(view.len)));
                    encoder.clear_buffer(view.buffer.wgpu(), offset, size);
                }
                Command::Copy { from, to } => {
                    self.record_dispatches(&std::mem::take(&mut pending), encoder);
                    encoder.copy_buffer_to_buffer(
                        from.buffer.wgpu(),
                        bytes(from.offset),
                        to.buffer.wgpu(),
                        bytes(to.offset),
                        bytes(from.len),
                    );
                }
            }
        }
        self.record_dispatches(&pending, encoder);
    }

    fn record_dispatches(&self, dispatches: &[&Dispatch], encoder: &mut wgpu::CommandEncoder) {
        if dispatches.is_empty() {
            return;
        }
        match &mut *self.timer.lock() {
            Some(timer) => timer.record(&self.device, dispatches, encoder),
            None => Dispatch::record_pass(dispatches, encoder, None),
        }
        let updates = dispatches.iter().filter(|each| matches!(each.kernel, Kernel::Update(..)));
        self.count(|counters| {
            counters.dispatches += dispatches.len() as u64;
            counters.update_dispatches += updates.count() as u64;
        });
    }
}

fn bytes(words: usize) -> u64 {
    4 * words as u64
}
