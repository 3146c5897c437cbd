//! An optimizer step, as a back end sees it.

use std::collections::HashMap;

use wgpu::WasmNotSendSync;

use super::{Array, Buffer, Target, View};
use crate::{
    Result,
    memory::{Extent, Shape},
    step::{Chunks, Settings, Slots},
};

/// The memory that steps will work on.
pub(crate) struct StepJob<'a> {
    /// Later steps' settings may differ from these in their numbers, but not in a group's family or
    /// number of column scales, nor in whether the guard measures.
    pub settings: &'a Settings,
    pub tensors: Vec<StepTensor>,
    /// The tensors, in the order in which their norms are summed.
    pub order: Vec<usize>,
    /// A [`GuardState`](crate::step::GuardState).
    pub guard: View,
    /// Each tensor's step count and its epoch.
    pub counts: View,
}

/// One tensor of a [`StepJob`]. No two arrays of a job share a word. On the host, the arrays in any
/// one buffer ascend from tensor to tensor.
#[derive(Clone, Default)]
pub(crate) struct StepTensor {
    /// `None` for a frozen tensor, which has no arrays either.
    pub group: Option<usize>,
    pub shape: Shape,
    pub arrays: Slots<Array>,
    /// If set, LAMB leaves the weights alone, and writes its raw update and these two norms.
    pub norms: Option<View>,
}

/// Takes steps over the memory of one [`StepJob`].
pub(crate) trait Stepper: WasmNotSendSync {
    /// `excluded` lists the tensors that have no gradient, ascending and without repeats.
    fn step(&self, settings: &Settings, excluded: &[u32], target: Target<'_>) -> Result<()>;
}

impl StepJob<'_> {
    /// The job in chunks of at most `max_len` elements, and the buffers that those index.
    pub fn chunks(&self, max_len: usize) -> (Chunks, Vec<Buffer>) {
        let (mut chunks, mut buffers) = (Chunks::default(), Vec::new());
        let mut numbers = HashMap::new();
        for tensor in &self.tensors {
            let extents = tensor.arrays.each_ref().map(|array| {
                let extents = array.as_ref()?.views().iter().map(|view| {
                    let buffer = *numbers.entry(&view.buffer).or_insert_with(|| {
                        buffers.push(view.buffer.clone());
                        buffers.len() - 1
                    });
                    Extent { buffer, offset: view.offset, len: view.len }
                });
                Some(extents.collect())
            });
            let packings = tensor.arrays.each_ref().map(|array| array.as_ref().map(|a| a.packing));
            chunks.push(extents, packings.map(Option::unwrap_or_default), max_len);
        }
        (chunks, buffers)
    }
}
