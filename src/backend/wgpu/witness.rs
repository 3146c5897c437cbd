//! Learning at once that one of the caller's encoders has been submitted.
//!
//! wgpu tells only when an encoder's work has finished, which would mean waiting for the device. But it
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

impl Verdict {
    fn give(&mut self, submitted: bool) {
        if let Some(settled) = self.0.take() {
            settled(submitted);
        }
    }
}

impl Drop for Verdict {
    fn drop(&mut self) {
        self.give(false);
    }
}
