use std::ops::Range;

use crate::backend::View;

/// Consecutive f32 elements of a tensor in one buffer, for the caller's shaders to bind.
#[derive(Clone, Debug)]
pub struct Piece {
    buffer: wgpu::Buffer,
    offset: u64,
    elements: Range<usize>,
}

impl Piece {
    pub(crate) fn new(elements: Range<usize>, view: &View) -> Self {
        Self { buffer: view.buffer.wgpu().clone(), offset: 4 * view.offset as u64, elements }
    }

    /// The buffer, which may hold other tensors too. wgpu does not let one dispatch bind a buffer
    /// both read-only and read-write, so bind all weights one way, and all gradients one way.
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    /// The byte offset of the first element.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Which of the tensor's elements these are, counted row by row.
    pub fn elements(&self) -> Range<usize> {
        self.elements.clone()
    }

    /// Exactly these elements, for a bind group's entry.
    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let size = wgpu::BufferSize::new(4 * self.elements.len() as u64);
        wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.buffer,
            offset: self.offset,
            size,
        })
    }
}
