//! The parts of a step's table that are the same on every device.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    backend::StepJob,
    plan::step::{Chunk, Chunks, Settings},
    rules::MAX_COEFFICIENTS,
    shader::{Shared, layout},
};

/// The group of a tensor that is never updated.
pub(crate) const FROZEN: u32 = u32::MAX;

layout! {
    /// A group's settings for one step. Whatever loses precision in f32 is formed in f64 first.
    #[derive(Pod, Zeroable)]
    pub(crate) struct GroupConstants {
        family: u32 as "Family",
        epoch: u32,
        first_scale: u32,
        scales: u32,
        zero_gradients: u32,
        /// `1 − decay` of the average is the greater of this and `average_warm_up / (10 + t)`.
        average_rate: f32,
        average_warm_up: f32,
        /// −1 under `maximize`, else 1.
        direction: f32,
        /// These six are its rule's [`Rate`](crate::rules::Rate).
        lr: f32,
        lr_decay: f32,
        ln_beta1: f32,
        ln_beta2: f32,
        eps: f32,
        eps_hat: u32,
        /// In its family's own layout.
        coefficients: [u32; MAX_COEFFICIENTS],
    }

    #[derive(Default, Pod, Zeroable)]
    pub(crate) struct TensorRecord {
        /// The host sets these three. Its partial norms are also its chunks.
        group: u32,
        first_partial: u32,
        partials: u32,
        /// Set by `exclude`, and cleared by `prepare`.
        excluded: u32,
        /// `prepare` sets these five for each step.
        action: u32 as "Action",
        step: u32,
        /// What its gradient is multiplied by.
        factor: f32,
        rate: f32,
        eps: f32,
        /// `lamb_trust` sets these three.
        trust_ratio: f32,
        weights_norm: f32,
        update_norm: f32,
    }
}

impl TensorRecord {
    /// The words of a tensor's two norms, among all the records'.
    pub fn norms(tensor: usize) -> Range<usize> {
        let at = tensor * Self::WORDS + std::mem::offset_of!(Self, weights_norm) / 4;
        at..at + 2
    }
}

/// The start of the table, which each step replaces: the guard's constants, the groups', and the
/// column scales. Also where those last begin.
pub(crate) fn head(settings: &Settings) -> (Vec<u32>, usize) {
    // Shaders may not be given the infinite logarithm of β = 0, and e⁻¹⁰⁰ serves as well.
    let ln = |beta| libm::log(beta).max(-100.0) as f32;
    let (mut words, mut scales) = (settings.guard.constants().words().to_vec(), Vec::new());
    for (index, group) in settings.groups.iter().enumerate() {
        let rule = settings.rule(index);
        let rate = rule.rate();
        let constants = GroupConstants {
            family: rule.family() as u32,
            epoch: group.epoch,
            first_scale: scales.len() as u32,
            scales: group.column_scales.len() as u32,
            zero_gradients: settings.zero_gradients.into(),
            average_rate: (1.0 - settings.average_decay.unwrap_or(1.0)) as f32,
            average_warm_up: if settings.average_warm_up { 9.0 } else { 0.0 },
            direction: if rule.maximizes() { -1.0 } else { 1.0 },
            lr: rate.lr as f32,
            lr_decay: rate.lr_decay as f32,
            ln_beta1: ln(rate.betas.0),
            ln_beta2: ln(rate.betas.1),
            eps: rate.eps as f32,
            eps_hat: rate.eps_hat.into(),
            coefficients: rule.coefficients(),
        };
        words.extend(constants.words());
        scales.extend(group.column_scales.iter().map(|&scale| (scale as f32).to_bits()));
    }
    let scales_at = words.len();
    words.extend(scales);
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

/// The row and the column that a chunk begins at. They count only for a tensor with active rows.
pub(crate) fn first_cell(job: &StepJob<'_>, chunk: &Chunk) -> (u32, u32) {
    let width = job.tensors[chunk.tensor].shape.width;
    ((chunk.first / width) as u32, (chunk.first % width) as u32)
}
