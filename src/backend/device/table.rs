//! The parts of a step's table that are the same on every device.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    backend::StepJob,
    step::{Chunk, Chunks, Settings},
};

/// The group of a tensor that is never updated.
pub(crate) const FROZEN: u32 = u32::MAX;

/// The host sets the first three fields, and kernels the rest.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TensorRecord {
    pub group: u32,
    pub first_partial: u32,
    pub partials: u32,
    pub excluded: u32,
    pub action: u32,
    pub step: u32,
    pub factor: f32,
    pub rate: f32,
    pub eps: f32,
    pub trust_ratio: f32,
    pub weights_norm: f32,
    pub update_norm: f32,
}

impl TensorRecord {
    /// The words of a tensor's two norms, among all the records'.
    pub fn norms(tensor: usize) -> Range<usize> {
        let at = (tensor * size_of::<Self>() + std::mem::offset_of!(Self, weights_norm)) / 4;
        at..at + 2
    }
}

/// The start of the table, which each step replaces; and where its column scales begin.
pub(crate) fn head(settings: &Settings) -> (Vec<u32>, usize) {
    let (groups, scales) = settings.group_constants();
    let mut words = bytemuck::cast_slice(&[settings.guard_constants()]).to_vec();
    words.extend_from_slice(bytemuck::cast_slice(&groups));
    let scales_at = words.len();
    words.extend_from_slice(bytemuck::cast_slice(&scales));
    (words, scales_at)
}

/// Each tensor's record, with a partial norm for each chunk in the job's order.
pub(crate) fn tensors(job: &StepJob<'_>, plan: &Chunks) -> Vec<TensorRecord> {
    let mut tensors = vec![TensorRecord::default(); job.tensors.len()];
    let mut first_partial = 0;
    for &index in &job.order {
        let group = job.tensors[index].group.map_or(FROZEN, |group| group as u32);
        let partials = plan.tensors[index].len() as u32;
        tensors[index] = TensorRecord { group, first_partial, partials, ..TensorRecord::default() };
        first_partial += partials;
    }
    tensors
}

/// Which of its group's column scales a chunk begins with.
pub(crate) fn first_scale(job: &StepJob<'_>, chunk: &Chunk) -> u32 {
    let group = job.tensors[chunk.tensor].group.map(|group| &job.settings.groups[group]);
    (chunk.first % group.map_or(1, |group| group.column_scales.len().max(1))) as u32
}
