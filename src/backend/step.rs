//! An optimizer step, as a back end sees it.

use std::collections::HashMap;

use ::wgpu::WasmNotSendSync;

use super::{Array, Buffer, Target, View, wgpu::Recording};
use crate::{
    Error, Result,
    memory::{Extent, Shape},
    plan::step::{Chunks, Lookup, Settings, Slots, muon::Matrices},
    rules::Muon,
};

/// The memory that steps will work on.
pub(crate) struct StepJob<'a> {
    /// Later steps' settings may differ from these in their numbers, but not in a group's family,
    /// iteration or number of column scales, nor in whether the guard measures or an average is kept.
    pub settings: &'a Settings,
    pub tensors: Vec<StepTensor>,
    /// The tensors, in the order in which their norms are summed.
    pub order: Vec<usize>,
    /// A [`GuardState`](crate::plan::step::GuardState).
    pub guard: View,
    /// Each tensor's step count and its epoch.
    pub counts: View,
}

/// One tensor of a [`StepJob`]. No two arrays of a job share a word, but for gradients that are not zeroed.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct StepTensor {
    /// `None` for a frozen tensor, which has no arrays either.
    pub group: Option<usize>,
    pub shape: Shape,
    /// Under Muon.
    pub matrices: Option<Matrices>,
    pub arrays: Slots<Array>,
    /// If set, LAMB leaves the weights alone, and writes its raw update and these two norms.
    pub norms: Option<View>,
}

/// What takes part in one step. By default, everything does.
#[derive(Default)]
pub(crate) struct Subset<'a> {
    /// The tensors that have no gradient, ascending and without repeats.
    pub excluded: Vec<u32>,
    /// Each with the tensors that it serves. None of those is frozen, empty, LAMB's or Muon's, or is served twice.
    pub selections: Vec<(Selection<'a>, Vec<usize>)>,
}

/// A tensor's active rows.
pub(crate) enum Selection<'a> {
    /// A word for each row, which is ±0 if it is idle.
    Mask(Array),
    /// The gradient of the one tensor that it serves. A row is idle if all of that is ±0.
    Nonzero(Array),
    /// It takes the place of the tensor's own gradient.
    Lookup(Lookup<'a>),
}

/// Takes steps over the memory of one [`StepJob`].
pub(crate) trait Stepper: WasmNotSendSync {
    fn step(&self, settings: &Settings, subset: &Subset<'_>, target: Target<'_>) -> Result<()>;

    /// A step for wgpu to put among other commands. The other back ends run their work in turn, and
    /// so just call `step`.
    fn commands(&self, _settings: &Settings, _subset: &Subset<'_>) -> Result<Recording> {
        Err(Error::Unsupported("only wgpu records its work".into()))
    }

    /// Compiles the kernels for active rows.
    fn warm_up(&self) -> Result<()> {
        Ok(())
    }

    /// Turns to the same tensors at other addresses, and says whether it could without a new plan.
    fn readdress(&mut self, _tensors: &[StepTensor]) -> Result<bool> {
        Ok(false)
    }
}

impl StepJob<'_> {
    /// A tensor's matrices and their iteration, if it is Muon's and is not empty.
    pub fn muon(&self, tensor: usize) -> Option<(Matrices, Muon)> {
        let StepTensor { group, matrices, .. } = self.tensors[tensor];
        matrices.filter(|it| it.len() > 0).zip(self.settings.groups[group?].settings.iteration())
    }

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
