//! A locked dictionary, read a panel of 16 atoms at a time.

use std::ops::Range;

use fearless_simd::{f32x4, f32x16, prelude::*};

use crate::{
    Result,
    backend::{
        Atoms,
        host::{Reading, Rows},
    },
    search::tiles::PANEL,
};

/// One column of a panel, on a cache line of its own.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Column(pub [f32; PANEL]);

pub(super) struct Source<'a> {
    pub values: Rows<'a, f32>,
    pub count: usize,
    pub width: usize,
    bias: Option<Rows<'a, f32>>,
    mask: Option<Rows<'a, u32>>,
}

impl<'a> Source<'a> {
    pub fn new(reading: &'a Reading<'_>, atoms: &Atoms) -> Result<Self> {
        Ok(Self {
            values: reading.matrix(&atoms.values)?,
            count: atoms.count(),
            width: atoms.width(),
            bias: atoms.bias.as_ref().map(|bias| reading.rows(bias, 1)).transpose()?,
            mask: atoms.mask.as_ref().map(|mask| reading.rows(mask, 1)).transpose()?,
        })
    }

    /// What is added to an atom's dot product. A mask is a NaN, which is never chosen; and no bias
    /// is +0, which changes no sum that began at +0.
    #[inline(always)]
    pub fn bias(&self, atom: usize) -> f32 {
        if self.mask.as_ref().is_some_and(|mask| mask.get(atom)[0] != 0) {
            return f32::NAN;
        }
        self.bias.as_ref().map_or(0.0, |bias| bias.get(atom)[0])
    }

    /// The biases of up to 16 atoms, then NaN.
    #[inline(always)]
    pub fn panel_bias<S: Simd>(&self, simd: S, atoms: Range<usize>) -> f32x16<S> {
        let mut lanes = [0.0; PANEL];
        if self.bias.is_some() || self.mask.is_some() || atoms.len() < PANEL {
            lanes.fill(f32::NAN);
            lanes.iter_mut().zip(atoms).for_each(|(lane, atom)| *lane = self.bias(atom));
        }
        lanes.simd_into(simd)
    }

    /// Transposes atoms `atom(0)` to `atom(15)` into `panel`.
    #[inline(always)]
    pub fn pack<S: Simd>(&self, simd: S, atom: impl Fn(usize) -> usize, panel: &mut [Column]) {
        let mut atoms: [&[f32]; PANEL] = [&[]; PANEL];
        for (lane, values) in atoms.iter_mut().enumerate() {
            *values = &self.values.get(atom(lane))[..panel.len()];
        }
        // Where a register holds a whole column, 16 columns are turned at once.
        let turned = if S::f32s::LEN == PANEL { panel.len() / PANEL * PANEL } else { 0 };
        for (square, columns) in panel[..turned].as_chunks_mut::<PANEL>().0.iter_mut().enumerate() {
            let mut lines = [f32x16::splat(simd, 0.0); PANEL];
            for (line, values) in lines.iter_mut().zip(atoms) {
                *line = f32x16::from_slice(simd, &values[PANEL * square..][..PANEL]);
            }
            let lines = shuffled(shuffled(shuffled(shuffled(lines))));
            for (column, line) in columns.iter_mut().zip(lines) {
                column.0 = line.to_array();
            }
        }
        let (quads, rest) = panel.as_chunks_mut::<4>();
        for (quad, columns) in quads.iter_mut().enumerate().skip(turned / 4) {
            for lane in [0, 4, 8, 12] {
                let a = f32x4::from_slice(simd, &atoms[lane][4 * quad..][..4]);
                let b = f32x4::from_slice(simd, &atoms[lane + 1][4 * quad..][..4]);
                let c = f32x4::from_slice(simd, &atoms[lane + 2][4 * quad..][..4]);
                let d = f32x4::from_slice(simd, &atoms[lane + 3][4 * quad..][..4]);
                let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
                let ((w, x), (y, z)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
                for (column, values) in columns.iter_mut().zip([w, x, y, z]) {
                    values.store_slice(&mut column.0[lane..lane + 4]);
                }
            }
        }
        for (index, column) in (4 * quads.len()..).zip(rest) {
            column.0 = atoms.map(|values| values[index]);
        }
    }
}

/// A perfect shuffle of a square's 256 numbers. Four of them transpose it.
#[inline(always)]
fn shuffled<S: Simd>(lines: [f32x16<S>; PANEL]) -> [f32x16<S>; PANEL] {
    let mut next = lines;
    for line in 0..PANEL / 2 {
        (next[2 * line], next[2 * line + 1]) = lines[line].interleave(lines[line + PANEL / 2]);
    }
    next
}
