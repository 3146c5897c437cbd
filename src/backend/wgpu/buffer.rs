use std::{
    hash::{Hash, Hasher},
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// A shared handle to a buffer. Handles are equal if they name the same one.
///
/// A browser frees a dropped buffer only when it next collects. So there the last handle destroys
/// it, unless the caller may still be using it.
#[derive(Clone, Debug)]
pub(crate) struct WgpuBuffer(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    buffer: wgpu::Buffer,
    shared: AtomicBool,
}

impl WgpuBuffer {
    pub(super) fn owned(buffer: wgpu::Buffer) -> Self {
        Self(Arc::new(Inner { buffer, shared: false.into() }))
    }

    pub fn borrowed(buffer: &wgpu::Buffer) -> Self {
        Self(Arc::new(Inner { buffer: buffer.clone(), shared: true.into() }))
    }

    pub fn share(&self) {
        self.0.shared.store(true, Relaxed);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if cfg!(target_family = "wasm") && !*self.shared.get_mut() {
            self.buffer.destroy();
        }
    }
}

impl Deref for WgpuBuffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.0.buffer
    }
}

impl PartialEq for WgpuBuffer {
    fn eq(&self, other: &Self) -> bool {
        self.0.buffer == other.0.buffer
    }
}

impl Eq for WgpuBuffer {}

impl Hash for WgpuBuffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.buffer.hash(state);
    }
}
