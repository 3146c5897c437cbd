use std::ops::Range;

use crate::backend::View;

/// Consecutive elements of a tensor in one buffer, for the caller's shaders to bind.
#[derive(Clone, Debug)]
pub struct Piece {
    view: View,
    elements: Range<usize>,
}

impl Piece {
    pub(crate) fn new(elements: Range<usize>, view: &View) -> Self {
        view.buffer.share();
        Self { view: view.clone(), elements }
    }

    /// The buffer, which may hold other tensors too. wgpu does not let one dispatch bind a buffer
    /// both read-only and read-write, so bind all weights one way, and all gradients one way.
    pub fn buffer(&self) -> &wgpu::Buffer {
        self.view.buffer.wgpu()
    }

    /// The byte offset of the first element.
    pub fn offset(&self) -> u64 {
        4 * self.view.offset as u64
    }

    /// Its bytes, which are a multiple of 4.
    pub fn size(&self) -> u64 {
        4 * self.view.len as u64
    }

    /// Which of the tensor's elements these are, counted row by row.
    pub fn elements(&self) -> Range<usize> {
        self.elements.clone()
    }

    /// Exactly these elements, for a bind group's entry.
    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        self.view.binding()
    }
}
