//! A step's table, as `shaders/optim/table.wgsl` reads it.

use bytemuck::{Pod, Zeroable};

use crate::{
    backend::StepJob,
    plan::{
        chunks::{Chunks, slot},
        constants::Settings,
        segments::Segment,
    },
};

/// The group of a tensor that is never updated.
pub(super) const FROZEN: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct StepArgs {
    pub first: u32,
    pub count: u32,
    pub scales_at: u32,
    pub tensors_at: u32,
    pub chunks_at: u32,
}

impl StepArgs {
    /// For a dispatch over `count` items from `first` on.
    pub fn covering(self, first: usize, count: usize) -> Self {
        Self { first: first as u32, count: count as u32, ..self }
    }

    /// Where a tensor's two norms are.
    pub fn norms_at(self, tensor: usize) -> usize {
        let bytes =
            tensor * size_of::<TensorRecord>() + std::mem::offset_of!(TensorRecord, weights_norm);
        self.tensors_at as usize + bytes / 4
    }
}

/// The host sets the first three fields, and kernels the rest.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TensorRecord {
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

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ChunkRecord {
    pub tensor: u32,
    pub len: u32,
    pub first_scale: u32,
    pub partial: u32,
    pub offsets: [u32; slot::COUNT],
}

/// The start of the table, which each step replaces; and where its column scales begin.
pub(super) fn head(settings: &Settings) -> (Vec<u32>, usize) {
    let (groups, scales) = settings.group_constants();
    let mut words = bytemuck::cast_slice(&[settings.guard_constants()]).to_vec();
    words.extend_from_slice(bytemuck::cast_slice(&groups));
    let scales_at = words.len();
    words.extend_from_slice(bytemuck::cast_slice(&scales));
    (words, scales_at)
}

/// The whole table, with the chunks segment by segment, and the arguments that locate its parts.
pub(super) fn build(
    job: &StepJob<'_>,
    plan: &Chunks,
    segments: &[Segment],
) -> (Vec<u32>, StepArgs) {
    let mut tensors = vec![TensorRecord::default(); job.tensors.len()];
    let mut first_partial = 0;
    for &index in &job.order {
        let group = job.tensors[index].group.map_or(FROZEN, |group| group as u32);
        let partials = plan.tensors[index].len() as u32;
        tensors[index] = TensorRecord { group, first_partial, partials, ..TensorRecord::default() };
        first_partial += partials;
    }

    let (mut words, scales_at) = head(job.settings);
    let tensors_at = words.len();
    words.extend_from_slice(bytemuck::cast_slice(&tensors));
    let chunks_at = words.len();
    for segment in segments {
        for &index in &segment.chunks {
            let chunk = &plan.chunks[index];
            let tensor = &tensors[chunk.tensor];
            let scales = job.settings.groups[tensor.group as usize].column_scales.len();
            let offset = |slot: usize| Some(chunk.places[slot]?.1 - segment.windows[slot]?.offset);
            let record = ChunkRecord {
                tensor: chunk.tensor as u32,
                len: chunk.len as u32,
                first_scale: (chunk.first % scales.max(1)) as u32,
                partial: tensor.first_partial + (index - plan.tensors[chunk.tensor].start) as u32,
                offsets: std::array::from_fn(|slot| offset(slot).unwrap_or(0) as u32),
            };
            words.extend_from_slice(bytemuck::cast_slice(&[record]));
        }
    }
    let [scales_at, tensors_at, chunks_at] = [scales_at, tensors_at, chunks_at].map(|at| at as u32);
    (words, StepArgs { first: 0, count: 0, scales_at, tensors_at, chunks_at })
}
