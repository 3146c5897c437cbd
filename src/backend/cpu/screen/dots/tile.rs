//! The kernels' loops, over any registers that hold 16 sums.

use fearless_simd::{i16x32, i32x16, prelude::*};

use super::operands::{BAND, Form, Shape, Strip, Sums, widened};
use crate::backend::cpu::screen::codes::Line;

/// Instructions on vectors of 16 words, each of which is a sum, a pair of 16-bit codes, or four bytes.
pub trait Instructions: Copy {
    type Vector: Copy;

    fn load(self, line: &Line) -> Self::Vector;
    fn store(self, vector: Self::Vector) -> Line;
    fn splat(self, word: i32) -> Self::Vector;
    fn add_pairs(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Adds the dot product of two pairs to each sum.
    fn dot_pairs(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

/// The sums of `R` rows with `N` panels of fine codes.
///
/// The first `W` rows use Winograd's inner product, `x₀·d₀ + x₁·d₁ = (x₀+d₁)·(x₁+d₀) − x₀·x₁ − d₀·d₁`,
/// which is exact in integers. It trades a multiplication for two additions, so it pays on a core
/// that has more adders than multipliers. Such a row's sums still hold its `Σ x₀·x₁`.
#[inline(always)]
pub fn fine<I: Instructions, const R: usize, const N: usize, const W: usize>(
    simd: I,
    rows: &[i32],
    strip: &Strip,
    out: Sums<'_>,
) {
    let mut sums = [[simd.splat(0); N]; R];
    for (panel, cross_terms) in strip.cross_terms[..N].iter().enumerate() {
        let start = simd.load(cross_terms);
        sums[..W].iter_mut().for_each(|sums| sums[panel] = start);
    }
    walk(
        simd,
        sums,
        (rows, strip, out),
        #[inline(always)]
        |row, sum, [x0, x1], [d0, d1]| match row < W {
            true => simd.dot_pairs(sum, simd.add_pairs(x0, d1), simd.add_pairs(x1, d0)),
            false => simd.dot_pairs(simd.dot_pairs(sum, x0, d0), x1, d1),
        },
    );
}

/// Has `add` give each sum its next `K` words: of a row, whose number it is told, and of a panel.
#[inline(always)]
pub fn walk<I: Instructions, const R: usize, const N: usize, const K: usize>(
    simd: I,
    mut sums: [[I::Vector; N]; R],
    (rows, strip, out): (&[i32], &Strip, Sums<'_>),
    add: impl Fn(usize, I::Vector, [I::Vector; K], [I::Vector; K]) -> I::Vector,
) {
    const { assert!(R <= 12 && BAND.is_multiple_of(R)) };
    let rows = rows.as_chunks::<K>().0.as_chunks::<R>().0;
    for (rows, panels) in rows.iter().zip(strip.lines.as_chunks::<K>().0.as_chunks::<N>().0) {
        // Unrolled by hand, or the sums would not stay in registers.
        macro_rules! each {
            ($($row:literal)*) => {$(
                if const { $row < R } {
                    let (mut x, mut d) = ([simd.splat(0); K], [simd.splat(0); K]);
                    for panel in 0..N {
                        for k in 0..K {
                            (x[k], d[k]) = (simd.splat(rows[$row][k]), simd.load(&panels[panel][k]));
                        }
                        sums[$row][panel] = add($row, sums[$row][panel], x, d);
                    }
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

/// Whatever `fearless_simd` has.
#[derive(Clone, Copy)]
pub struct Portable<S>(pub S);

impl<S: Simd> Portable<S> {
    /// As many rows as leave registers for the operands.
    pub const SHAPE: Shape = {
        let rows = if S::f32s::LEN == 4 { 2 } else { 4 };
        Shape { winograd: rows, ..Shape::new(Form::Fine, rows, 1) }
    };

    #[inline(always)]
    pub fn fine(self, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
        match Self::SHAPE.rows {
            2 => fine::<_, 2, 1, 2>(self, rows, strip, sums),
            _ => fine::<_, 4, 1, 4>(self, rows, strip, sums),
        }
    }

    #[inline(always)]
    pub fn coarse(self, row: &[[i32; 2]], panel: &[Line]) -> Line {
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
