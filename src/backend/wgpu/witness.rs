//! Learning what becomes of the caller's encoders.
//!
//! wgpu tells that one was submitted only when its work has finished, which would mean waiting. But it
//! starts an encoder's mappings inside `Queue::submit`, and one of a buffer that is mapped already
//! fails there and then, through its callback alone.

use std::sync::OnceLock;

use wgpu::{Buffer, BufferDescriptor, BufferUsages, CommandEncoder, Device, MapMode};

/// A buffer that is always mapped.
#[derive(Default)]
pub(super) struct Witness(OnceLock<Buffer>);

/// Reports false if it is dropped unused, as it is with its encoder.
struct Verdict(Option<Box<dyn FnOnce(bool) + Send>>);

impl Witness {
    pub fn watch(
        &self,
        device: &Device,
        encoder: &CommandEncoder,
        settled: Box<dyn FnOnce(bool) + Send>,
    ) {
        let buffer = self.0.get_or_init(|| {
            let (label, usage) = (Some("wgfuse witness"), BufferUsages::MAP_READ);
            device.create_buffer(&BufferDescriptor {
                label,
                size: 8,
                usage,
                mapped_at_creation: true,
            })
        });
        let mut verdict = Verdict(Some(settled));
        encoder.map_buffer_on_submit(buffer, MapMode::Read, .., move |_| verdict.give(true));
    }
}

/// Has the encoder clear a mappable buffer that is not 0. An encoder that wgpu refuses is still
/// reported as submitted and done, so only an effect can show that it ran.
pub(super) fn probe(
    buffer: Buffer,
    encoder: &mut CommandEncoder,
    ran: Box<dyn FnOnce(bool) + Send>,
) {
    let (mut verdict, mapped) = (Verdict(Some(ran)), buffer.clone());
    encoder.clear_buffer(&buffer, 0, None);
    encoder.map_buffer_on_submit(&buffer, MapMode::Read, .., move |_| {
        // A device that is lost says so by itself.
        verdict.give(mapped.get_mapped_range(..).ok().is_none_or(|bytes| bytes[0] == 0));
    });
}

impl Verdict {
    fn give(&mut self, outcome: bool) {
        if let Some(settled) = self.0.take() {
            settled(outcome);
        }
    }
}

impl Drop for Verdict {
    fn drop(&mut self) {
        self.give(false);
    }
}
