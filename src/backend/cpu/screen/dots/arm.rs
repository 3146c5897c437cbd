//! NEON's widening multiply-add, and its dot product of bytes.

#![expect(unsafe_code, reason = "the dot product has no stable intrinsic")]

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::operands::{Form, Shape, Strip, Sums};
use crate::backend::cpu::screen::codes::{Line, OFFSET};

/// Only half of a Neoverse core's pipes multiply, so Winograd's additions keep the others busy.
pub const FINE: Shape = Shape { winograd: 2, ..Shape::new(Form::Fine, 2, 1) };
/// A quad of each of four rows is one register, of which `sdot` takes any lane.
pub const BYTES: Shape = Shape::new(Form::SignedBytes, 4, 1);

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

    pub fn has_dot_product(self) -> bool {
        self.dot_product
    }

    pub fn fine(self, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
        // SAFETY: `self` is made only once NEON has been detected.
        unsafe { fine(rows, strip, sums) }
    }

    pub fn bytes(self, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
        assert!(self.dot_product);
        // SAFETY: the feature was detected.
        unsafe { bytes(rows, strip, sums) }
    }

    /// `None` unless it [has the dot product](Self::has_dot_product).
    pub fn coarse(self, row: &[[i32; 2]], panel: &[Line]) -> Option<Line> {
        // SAFETY: the feature was detected.
        self.dot_product.then(|| unsafe { coarse(row, panel) })
    }
}

/// Winograd's inner product, as in [`tile::fine`](super::tile::fine). `smlal` does not add
/// neighbouring products, so each atom has two sums until the end.
#[target_feature(enable = "neon")]
fn fine(rows: &[i32], strip: &Strip, out: Sums<'_>) {
    let mut sums = [[[vdupq_n_s32(0); 2]; 4]; FINE.rows];
    let rows = rows.as_chunks::<2>().0.as_chunks::<{ FINE.rows }>().0;
    for (rows, &lines) in rows.iter().zip(strip.lines.as_chunks::<2>().0) {
        let [d0, d1]: [[int16x8_t; 4]; 2] = cast(lines);
        for (sums, &[x0, x1]) in sums.iter_mut().zip(rows) {
            let (x0, x1) = (cast(vdupq_n_s32(x0)), cast(vdupq_n_s32(x1)));
            for (at, [low, high]) in sums.iter_mut().enumerate() {
                let (a, b) = (vaddq_s16(x0, d1[at]), vaddq_s16(x1, d0[at]));
                *low = vmlal_s16(*low, vget_low_s16(a), vget_low_s16(b));
                *high = vmlal_high_s16(*high, a, b);
            }
        }
    }
    for (out, sums) in out.panels[0][out.first..].iter_mut().zip(sums) {
        let mut totals: [int32x4_t; 4] = cast(strip.cross_terms[0]);
        for (total, [low, high]) in totals.iter_mut().zip(sums) {
            *total = vaddq_s32(*total, vpaddq_s32(low, high));
        }
        *out = cast(totals);
    }
}

#[target_feature(enable = "neon,dotprod")]
fn bytes(rows: &[i32], strip: &Strip, out: Sums<'_>) {
    let mut sums = [[vdupq_n_s32(0); BYTES.rows]; 4];
    for (&quads, &line) in rows.as_chunks::<{ BYTES.rows }>().0.iter().zip(&strip.lines) {
        for ([a, b, c, d], codes) in sums.iter_mut().zip(cast::<_, [int8x16_t; 4]>(line)) {
            // SAFETY: the feature is enabled, and the instructions touch only these registers.
            unsafe {
                asm!(
                    "sdot {a:v}.4s, {codes:v}.16b, {rows:v}.4b[0]",
                    "sdot {b:v}.4s, {codes:v}.16b, {rows:v}.4b[1]",
                    "sdot {c:v}.4s, {codes:v}.16b, {rows:v}.4b[2]",
                    "sdot {d:v}.4s, {codes:v}.16b, {rows:v}.4b[3]",
                    a = inout(vreg) *a,
                    b = inout(vreg) *b,
                    c = inout(vreg) *c,
                    d = inout(vreg) *d,
                    codes = in(vreg) codes,
                    rows = in(vreg) cast::<_, int32x4_t>(quads),
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
    }
    for (row, out) in out.panels[0][out.first..][..BYTES.rows].iter_mut().enumerate() {
        *out = cast(sums.map(|sums| sums[row]));
    }
}

#[target_feature(enable = "neon,dotprod")]
fn coarse(row: &[[i32; 2]], panel: &[Line]) -> Line {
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
