//! Rounding a vector to integers, and bounding what that lost.

use fearless_simd::prelude::*;

use crate::{
    backend::cpu::lanes::{Lanes, Squares},
    numbers::largest_bits,
    plan::search::screen::RANGE,
};

/// The relative error of one rounding in f32.
pub(super) const UNIT: f64 = 1.0 / (1 << 24) as f64;

/// An atom's stored norm is never less than its whole length over this, however much an axis takes.
pub(super) const AXIS_REACH: f64 = 4.0;

/// A vector's largest magnitude, if the vector is in [`RANGE`].
#[inline(always)]
pub(super) fn largest_in_range(values: &[f32]) -> Option<f32> {
    let largest = f32::from_bits(largest_bits(values));
    (largest == 0.0 || (1.0 / RANGE..=RANGE).contains(&largest)).then_some(largest)
}

/// Writes the whole numbers nearest to `values / scale`, and returns a bound on
/// `‖values − scale·codes‖`, given `norm = ‖values‖`. A scale of 0 is for a vector of zeros.
#[inline(always)]
pub(super) fn quantise<S: Simd>(
    simd: S,
    values: &[f32],
    norm: f64,
    scale: f32,
    codes: &mut [f32],
) -> f64 {
    let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
    let mut lost = Squares::new(simd);
    Lanes::sweep(
        simd,
        values.len(),
        #[inline(always)]
        |at| {
            let x = at.load(values);
            let code = (x * inverse).round_ties_even();
            at.store(codes, code);
            lost.add(x - code * scale);
        },
    );
    // The residual was itself computed with two roundings.
    let lost = lost.total().sqrt();
    lost + 4.0 * UNIT * (norm + lost)
}

/// An f32 far enough above `bound` to cover the roundings that made it and those that will use it.
#[inline(always)]
pub(super) fn padded(bound: f64) -> f32 {
    (bound * (1.0 + 16.0 * UNIT)) as f32
}

/// A word whose low 16 bits are those of a code, without the cost of a saturating cast: adding
/// 1.5·2²³ leaves a whole number there.
#[inline(always)]
pub(super) fn whole(code: f32) -> u32 {
    (code + 12_582_912.0).to_bits()
}
