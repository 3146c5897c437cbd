//! A step's table, as `shaders/step/table.wgsl` reads it.

use bytemuck::{Pod, Zeroable};
use encase::ShaderType;

use crate::{
    backend::{StepJob, device::table},
    numbers::BLOCK,
    plan::step::{Chunks, segments::Segment, slot},
    shader::{Shared, layout},
};

layout! {
    #[derive(ShaderType)]
    pub(super) struct StepArgs {
        /// The chunks or tensors that this dispatch covers.
        first: u32,
        count: u32,
        scales_at: u32,
        tensors_at: u32,
        chunks_at: u32,
        rows_at: u32,
    }

    #[derive(Pod, Zeroable)]
    pub(super) struct ChunkRecord {
        tensor: u32,
        len: u32,
        first_scale: u32,
        partial: u32,
        first_block: u32,
        first_row: u32,
        first_column: u32,
        /// Of the first element in each array's binding.
        offsets: [u32; slot::COUNT],
    }
}

impl StepArgs {
    /// For a dispatch over `count` items from `first` on.
    pub fn covering(self, first: usize, count: usize) -> Self {
        Self { first: first as u32, count: count as u32, ..self }
    }
}

/// The table up to its active rows, with the chunks segment by segment, and the arguments that locate its parts.
pub(super) fn build(
    job: &StepJob<'_>,
    plan: &Chunks,
    segments: &[Segment],
) -> (Vec<u32>, StepArgs) {
    let tensors = table::tensors(job, plan);
    let (mut words, scales_at) = table::head(job.settings);
    let tensors_at = words.len();
    words.extend_from_slice(bytemuck::cast_slice(&tensors));
    let chunks_at = words.len();
    for segment in segments {
        for &index in &segment.chunks {
            let chunk = &plan.chunks[index];
            let tensor = &tensors[chunk.tensor];
            let offset = |slot: usize| Some(chunk.places[slot]?.1 - segment.windows[slot]?.offset);
            let (first_row, first_column) = table::first_cell(job, chunk);
            let record = ChunkRecord {
                tensor: chunk.tensor as u32,
                len: chunk.len as u32,
                first_scale: table::first_scale(job, chunk),
                partial: tensor.first_partial + (index - plan.tensors[chunk.tensor].start) as u32,
                first_block: (chunk.first / BLOCK) as u32,
                first_row,
                first_column,
                offsets: std::array::from_fn(|slot| offset(slot).unwrap_or(0) as u32),
            };
            words.extend(record.words());
        }
    }
    let [scales_at, tensors_at, chunks_at, rows_at] =
        [scales_at, tensors_at, chunks_at, words.len()].map(|at| at as u32);
    (words, StepArgs { first: 0, count: 0, scales_at, tensors_at, chunks_at, rows_at })
}
