//! Integer dot products of rows with a panel. All arithmetic wraps, and each true result fits.

use fearless_simd::{i8x32, i16x32, i32x16, prelude::*};

use super::codes::{FINE_BITS, Quad};
use crate::search::tiles::PANEL;

/// Four codes of a row, as two pairs.
pub(super) type RowQuad = [i32; 2];

/// The most that a row's code may be, so that adding an atom's to it cannot overflow 16 bits.
pub(super) const MAX_ROW_CODE: f32 = 28_000.0;

/// A panel's fine codes, unpacked once for all the rows that meet them.
pub(super) struct FinePanel {
    quads: Vec<WideQuad>,
    /// Each atom's `Σ d₀·d₁`.
    cross_terms: [i32; PANEL],
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct WideQuad([[i16; 2 * PANEL]; 2]);

/// A row's `Σ x₀·x₁`, over the two pairs of each quad.
pub(super) fn cross_term(quad: [i16; 4]) -> i32 {
    let [a, b, c, d] = quad.map(i32::from);
    a * c + b * d
}

impl FinePanel {
    pub fn new(quads: usize) -> Self {
        Self { quads: vec![WideQuad([[0; 2 * PANEL]; 2]); quads], cross_terms: [0; PANEL] }
    }

    #[inline(always)]
    pub fn unpack<S: Simd>(&mut self, simd: S, coarse: &[Quad], remainders: &[Quad]) {
        let mut cross_terms = i32x16::splat(simd, 0);
        for (WideQuad(fine), (coarse, rest)) in
            self.quads.iter_mut().zip(coarse.iter().zip(remainders))
        {
            let first = (widened(simd, &coarse[0]) << FINE_BITS) + widened(simd, &rest[0]);
            let second = (widened(simd, &coarse[1]) << FINE_BITS) + widened(simd, &rest[1]);
            *fine = [first.to_array(), second.to_array()];
            cross_terms += first.pairwise_dot_product(second);
        }
        self.cross_terms = cross_terms.to_array();
    }

    /// The dot products with `R` rows, each still plus its row's cross term.
    ///
    /// This is Winograd's inner product, `x₀·d₀ + x₁·d₁ = (x₀+d₁)·(x₁+d₀) − x₀·x₁ − d₀·d₁`, which is
    /// exact in integers. It trades half the multiplications for additions, which more of a core's
    /// pipes can do.
    #[inline(always)]
    pub fn dots<S: Simd, const R: usize>(&self, simd: S, rows: &[[RowQuad; R]]) -> [i32x16<S>; R] {
        let mut sums = [-i32x16::load_array(simd, self.cross_terms); R];
        for (rows, WideQuad([d0, d1])) in rows.iter().zip(&self.quads) {
            let (d0, d1) = (i16x32::load_array_ref(simd, d0), i16x32::load_array_ref(simd, d1));
            for (sum, &[x0, x1]) in sums.iter_mut().zip(rows) {
                *sum += (repeated(simd, x0) + d1).pairwise_dot_product(repeated(simd, x1) + d0);
            }
        }
        sums
    }
}

/// The dot products of `R` rows with a panel's coarse codes, straight from memory.
#[inline(always)]
pub(super) fn coarse_dots<S: Simd, const R: usize>(
    simd: S,
    rows: &[[RowQuad; R]],
    panel: &[Quad],
) -> [i32x16<S>; R] {
    let mut sums = [i32x16::splat(simd, 0); R];
    for (rows, [d0, d1]) in rows.iter().zip(panel) {
        let (d0, d1) = (widened(simd, d0), widened(simd, d1));
        for (sum, &[x0, x1]) in sums.iter_mut().zip(rows) {
            *sum += d0.pairwise_dot_product(repeated(simd, x0))
                + d1.pairwise_dot_product(repeated(simd, x1));
        }
    }
    sums
}

#[inline(always)]
fn widened<S: Simd>(simd: S, codes: &[i8; 2 * PANEL]) -> i16x32<S> {
    let (low, high) = i8x32::load_array_ref(simd, codes).widen();
    low.combine(high)
}

/// A row's pair of codes, beside each atom's.
#[inline(always)]
fn repeated<S: Simd>(simd: S, pair: i32) -> i16x32<S> {
    i32x16::splat(simd, pair).bitcast()
}
