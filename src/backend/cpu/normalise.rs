use super::parallel;
use crate::numbers::unit_factors;

/// Scales each vector to unit length. The order of the sum is fixed, so only the scaling is SIMD.
pub(super) fn normalise(vectors: &mut [f32], width: usize) {
    const MIN_TASK: usize = 1 << 14;
    let tasks = vectors.chunks_mut(MIN_TASK.next_multiple_of(width));
    parallel::for_each(tasks, |task| {
        task.chunks_mut(width).for_each(|vector| rescale(vector, unit_factors(vector)));
    });
}

#[inline(always)]
pub(super) fn rescale(vector: &mut [f32], [scale, length]: [f32; 2]) {
    vector.iter_mut().for_each(|x| *x = *x * scale / length);
}
