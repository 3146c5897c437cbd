use super::{lanes::largest_bits, parallel};

/// Scales each vector to unit length. The order of the sum is fixed, so only the scaling is SIMD.
pub(super) fn normalise(vectors: &mut [f32], width: usize) {
    const MIN_TASK: usize = 1 << 14;
    let normalise = |vector: &mut [f32]| {
        let exponent = (largest_bits(vector) >> 23).clamp(1, 253);
        let scale = f32::from_bits((254 - exponent) << 23);
        let sum = vector.iter().map(|x| x * scale).fold(0.0, |sum, x| sum + x * x);
        if sum != 0.0 {
            let length = f32::sqrt(sum);
            vector.iter_mut().for_each(|x| *x = *x * scale / length);
        }
    };
    let tasks = vectors.chunks_mut(MIN_TASK.next_multiple_of(width));
    parallel::for_each(tasks, |task| task.chunks_mut(width).for_each(normalise));
}
