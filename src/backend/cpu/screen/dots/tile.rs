//! The kernels' loops, over any registers that hold 16 sums.

use fearless_simd::{i16x32, i32x16, prelude::*};

use super::operands::{BAND, FineStrip, RowQuad, Shape, Sums, widened};
use crate::backend::cpu::screen::codes::Line;

/// Instructions on vectors of 16 words, each of which is a sum or a pair of 16-bit codes.
pub trait Instructions: Copy {
    type Vector: Copy;

    fn load(self, line: &Line) -> Self::Vector;
    fn store(self, vector: Self::Vector) -> Line;
    fn splat(self, word: i32) -> Self::Vector;
    fn add_pairs(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Adds the dot product of two pairs to each sum.
    fn dot_pairs(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

/// The sums of `R` rows with `N` panels.
///
/// The first `W` rows use Winograd's inner product, `x₀·d₀ + x₁·d₁ = (x₀+d₁)·(x₁+d₀) − x₀·x₁ − d₀·d₁`,
/// which is exact in integers. It trades a multiplication for two additions, so it pays on a core
/// that has more adders than multipliers. Such a row's sums still hold its `Σ x₀·x₁`.
#[inline(always)]
pub fn fine<I: Instructions, const R: usize, const N: usize, const W: usize>(
    simd: I,
    rows: &[RowQuad],
    strip: &FineStrip,
    out: Sums<'_>,
) {
    const { assert!(R <= 12 && BAND.is_multiple_of(R)) };
    let mut sums = [[simd.splat(0); N]; R];
    for (panel, cross_terms) in strip.cross_terms[..N].iter().enumerate() {
        let start = simd.load(cross_terms);
        sums[..W].iter_mut().for_each(|sums| sums[panel] = start);
    }
    for (rows, panels) in rows.as_chunks::<R>().0.iter().zip(strip.codes.as_chunks::<N>().0) {
        // Unrolled by hand, or the sums would not stay in registers.
        macro_rules! each {
            ($($row:literal)*) => {$(
                if const { $row < R } {
                    add_quad(simd, &mut sums[$row], &rows[$row], panels, $row < W);
                }
            )*};
        }
        each!(0 1 2 3 4 5 6 7 8 9 10 11);
    }
    for (panel, band) in out.panels[..N].iter_mut().enumerate() {
        let out = &mut band[out.first..][..R];
        for row in 0..R {
            out[row] = simd.store(sums[row][panel]);
        }
    }
}

#[inline(always)]
fn add_quad<I: Instructions, const N: usize>(
    simd: I,
    sums: &mut [I::Vector; N],
    [x0, x1]: &RowQuad,
    panels: &[[Line; 2]; N],
    winograd: bool,
) {
    let (x0, x1) = (simd.splat(*x0), simd.splat(*x1));
    for (sum, [d0, d1]) in sums.iter_mut().zip(panels) {
        let (d0, d1) = (simd.load(d0), simd.load(d1));
        *sum = if winograd {
            simd.dot_pairs(*sum, simd.add_pairs(x0, d1), simd.add_pairs(x1, d0))
        } else {
            simd.dot_pairs(simd.dot_pairs(*sum, x0, d0), x1, d1)
        };
    }
}

/// Whatever `fearless_simd` has.
#[derive(Clone, Copy)]
pub struct Portable<S>(pub S);

impl<S: Simd> Portable<S> {
    /// As many rows as leave registers for the operands.
    pub const SHAPE: Shape = {
        let rows = if S::f32s::LEN == 4 { 2 } else { 4 };
        Shape { rows, panels: 1, winograd: rows }
    };

    #[inline(always)]
    pub fn fine(self, rows: &[RowQuad], strip: &FineStrip, sums: Sums<'_>) {
        match Self::SHAPE.rows {
            2 => fine::<_, 2, 1, 2>(self, rows, strip, sums),
            _ => fine::<_, 4, 1, 4>(self, rows, strip, sums),
        }
    }

    #[inline(always)]
    pub fn coarse(self, row: &[RowQuad], panel: &[Line]) -> Line {
        let mut sums = self.splat(0);
        for (&[x0, x1], line) in row.iter().zip(panel) {
            let [d0, d1] = widened(self.0, line);
            sums += d0.pairwise_dot_product(pairs(self.splat(x0)))
                + d1.pairwise_dot_product(pairs(self.splat(x1)));
        }
        Line::of(sums)
    }
}

impl<S: Simd> Instructions for Portable<S> {
    type Vector = i32x16<S>;

    #[inline(always)]
    fn load(self, line: &Line) -> i32x16<S> {
        line.load(self.0)
    }

    #[inline(always)]
    fn store(self, vector: i32x16<S>) -> Line {
        Line::of(vector)
    }

    #[inline(always)]
    fn splat(self, word: i32) -> i32x16<S> {
        i32x16::splat(self.0, word)
    }

    #[inline(always)]
    fn add_pairs(self, a: i32x16<S>, b: i32x16<S>) -> i32x16<S> {
        (pairs(a) + pairs(b)).bitcast()
    }

    #[inline(always)]
    fn dot_pairs(self, sums: i32x16<S>, a: i32x16<S>, b: i32x16<S>) -> i32x16<S> {
        sums + pairs(a).pairwise_dot_product(pairs(b))
    }
}

#[inline(always)]
fn pairs<S: Simd>(words: i32x16<S>) -> i16x32<S> {
    words.bitcast()
}
