//! NEON's widening multiply-add by one lane, and its dot product of bytes.

#![expect(unsafe_code, reason = "the dot product has no stable intrinsic")]

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::operands::{FineStrip, RowQuad, Shape, Sums};
use crate::backend::cpu::screen::codes::{Line, OFFSET};

/// 24 of the 32 registers hold sums. Every pipe that adds can multiply, so Winograd would lose.
pub const SHAPE: Shape = Shape { rows: 6, panels: 1, winograd: 0 };

/// Proof that the CPU has NEON.
#[derive(Clone, Copy, Debug)]
pub struct Neon {
    dot_product: bool,
}

impl Neon {
    pub fn new() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon") && cfg!(target_endian = "little");
        present.then(|| Self { dot_product: is_aarch64_feature_detected!("dotprod") })
    }

    pub fn multiplies_bytes(self) -> bool {
        self.dot_product
    }

    pub fn fine(self, rows: &[RowQuad], strip: &FineStrip, sums: Sums<'_>) {
        // SAFETY: `self` is made only once NEON has been detected.
        unsafe { fine(rows, strip, sums) }
    }

    /// `None` unless it [multiplies bytes](Self::multiplies_bytes).
    pub fn coarse(self, row: &[RowQuad], panel: &[Line]) -> Option<Line> {
        // SAFETY: the feature was detected.
        self.dot_product.then(|| unsafe { coarse(row, panel) })
    }
}

#[target_feature(enable = "neon")]
fn fine(rows: &[RowQuad], strip: &FineStrip, out: Sums<'_>) {
    let mut sums = [[[vdupq_n_s32(0); 2]; 2]; SHAPE.rows];
    for (rows, [even, odd]) in rows.as_chunks::<{ SHAPE.rows }>().0.iter().zip(&strip.codes) {
        let rows: [int16x8_t; SHAPE.rows / 2] = cast(*rows);
        // The lanes of two rows that hold each column, in the order in which the lines have them.
        macro_rules! columns {
            ($($line:ident[$part:literal] by $first:literal $second:literal;)*) => {$(
                let pairs: [[int16x8_t; 2]; 2] = cast(*$line);
                for (half, [a, b]) in pairs.into_iter().enumerate() {
                    let column = [vuzp1q_s16(a, b), vuzp2q_s16(a, b)][$part];
                    for (sums, &rows) in sums.as_chunks_mut::<2>().0.iter_mut().zip(&rows) {
                        multiply_add::<$first>(&mut sums[0][half], column, rows);
                        multiply_add::<$second>(&mut sums[1][half], column, rows);
                    }
                }
            )*};
        }
        columns! {
            even[0] by 0 4;
            even[1] by 1 5;
            odd[0] by 2 6;
            odd[1] by 3 7;
        }
    }
    out.panels[0][out.first..][..SHAPE.rows].copy_from_slice(&sums.map(cast));
}

/// Adds one lane of `rows` times a column of eight atoms to their sums.
#[inline]
#[target_feature(enable = "neon")]
fn multiply_add<const LANE: i32>(
    [low, high]: &mut [int32x4_t; 2],
    column: int16x8_t,
    rows: int16x8_t,
) {
    *low = vmlal_laneq_s16::<LANE>(*low, vget_low_s16(column), rows);
    *high = vmlal_high_laneq_s16::<LANE>(*high, column, rows);
}

#[target_feature(enable = "neon,dotprod")]
fn coarse(row: &[RowQuad], panel: &[Line]) -> Line {
    let (mut sums, mut offsets) = ([[vdupq_n_s32(0); 2]; 4], [vdupq_n_s32(0); 2]);
    let sign = vdupq_n_u8(OFFSET);
    for (&quad, &line) in row.iter().zip(panel) {
        for (sums, codes) in sums.iter_mut().zip(cast::<_, [uint8x16_t; 4]>(line)) {
            add_quad(sums, veorq_u8(codes, sign), cast(quad));
        }
        // The instruction takes signed codes, so the offset that the caller expects is summed apart.
        add_quad(&mut offsets, sign, cast(quad));
    }
    let joined = |[high, low]: [int32x4_t; 2]| vaddq_s32(vshlq_n_s32::<8>(high), low);
    cast(sums.map(|sums| vsubq_s32(joined(sums), joined(offsets))))
}

/// Adds the dot products of four atoms' signed codes with a row's high bytes, and with its low ones.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn add_quad([high, low]: &mut [int32x4_t; 2], codes: uint8x16_t, row: int32x2_t) {
    // SAFETY: the feature is enabled, and the instructions touch only these registers.
    unsafe {
        asm!(
            "sdot {high:v}.4s, {codes:v}.16b, {row:v}.4b[0]",
            "sdot {low:v}.4s, {codes:v}.16b, {row:v}.4b[1]",
            high = inout(vreg) *high,
            low = inout(vreg) *low,
            codes = in(vreg) codes,
            row = in(vreg) row,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
}
