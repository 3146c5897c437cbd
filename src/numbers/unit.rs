//! Scaling a vector to unit length.

/// A power of two and a length. An element's unit value is its product with the first, divided by
/// the second. The power brings the largest element near 1, so that no square overflows.
#[inline(always)]
pub(crate) fn unit_factors(vector: &[f32]) -> [f32; 2] {
    let exponent = (largest_bits(vector) >> 23).clamp(1, 253);
    let scale = f32::from_bits((254 - exponent) << 23);
    let sum = vector.iter().map(|x| x * scale).fold(0.0, |sum, x| sum + x * x);
    [scale, if sum == 0.0 { 1.0 } else { f32::sqrt(sum) }]
}

/// The bits of the largest magnitude, which are those of a NaN if there is one.
#[inline(always)]
pub(crate) fn largest_bits(values: &[f32]) -> u32 {
    values.iter().fold(0, |largest, x| largest.max(x.abs().to_bits()))
}
