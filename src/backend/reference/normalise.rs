/// Scales a vector to unit length. A zero vector stays as it is.
pub(super) fn normalise(vector: &mut [f32]) {
    // A power of two brings the largest element near 1, so that no square overflows.
    let largest = vector.iter().fold(0.0, |largest: f32, x| largest.max(x.abs()));
    let exponent = libm::ilogbf(largest).clamp(-126, 126);
    let scale = libm::scalbnf(1.0, -exponent);

    let mut sum = 0.0_f32;
    for x in vector.iter_mut() {
        *x *= scale;
        sum += *x * *x;
    }
    if sum != 0.0 {
        vector.iter_mut().for_each(|x| *x /= sum.sqrt());
    }
}
