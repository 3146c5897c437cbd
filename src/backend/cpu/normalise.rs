use rayon::prelude::*;

use super::lanes::largest_bits;

/// Scales each vector to unit length. The order of the sum is fixed, so only the scaling is SIMD.
pub(super) fn normalise(vectors: &mut [f32], width: usize) {
    const MIN_TASK: usize = 1 << 14;
    vectors.par_chunks_mut(width).with_min_len(MIN_TASK.div_ceil(width)).for_each(|vector| {
        let exponent = (largest_bits(vector) >> 23).clamp(1, 253);
        let scale = f32::from_bits((254 - exponent) << 23);
        let sum = vector.iter().map(|x| x * scale).fold(0.0, |sum, x| sum + x * x);
        if sum != 0.0 {
            let length = f32::sqrt(sum);
            vector.iter_mut().for_each(|x| *x = *x * scale / length);
        }
    });
}
