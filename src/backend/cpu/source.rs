//! A locked dictionary, read a panel of 16 atoms at a time.

use std::ops::Range;

use fearless_simd::{f32x4, f32x16, prelude::*, u32x16};

use super::normalise::rescale;
use crate::{
    Result,
    backend::{
        Atoms, Chosen,
        host::{Reading, Rows},
    },
    numbers::Packing,
    plan::search::{Format, Metric, tiles::PANEL},
};

/// One column of a panel, on a cache line of its own.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Column(pub [f32; PANEL]);

/// Sixteen atoms, side by side.
pub(super) struct Panel {
    pub columns: Vec<Column>,
    /// Room for halves in f32, before they are turned.
    widened: Vec<f32>,
}

/// The kernels take atoms by their *places* among those that are scored, which are in the order of
/// their numbers.
pub(super) struct Source<'a> {
    records: Rows<'a, u32>,
    pub format: Format,
    /// Of places.
    pub count: usize,
    list: Option<&'a [u32]>,
    bias: Option<Rows<'a, f32>>,
    mask: Option<(Rows<'a, u32>, Packing)>,
    thresholds: Option<Rows<'a, f32>>,
}

impl<'a> Source<'a> {
    pub fn new(reading: &'a Reading<'_>, atoms: &'a Atoms) -> Result<Self> {
        let floats = |array: &Option<_>| array.as_ref().map(|it| reading.rows(it, 1)).transpose();
        let mask =
            atoms.mask.as_ref().map(|mask| Result::<_>::Ok((reading.rows(mask, 1)?, mask.packing)));
        Ok(Self {
            records: reading.rows(&atoms.records.array, atoms.format.words())?,
            format: atoms.format,
            count: atoms.scored(),
            list: atoms.subset.as_ref().and_then(Chosen::numbers),
            bias: floats(&atoms.bias)?,
            mask: mask.transpose()?,
            thresholds: floats(&atoms.thresholds)?,
        })
    }

    /// Differs whenever the atoms may.
    pub fn version(&self) -> u64 {
        self.records.version
    }

    #[inline(always)]
    pub fn number(&self, place: usize) -> usize {
        self.list.map_or(place, |list| list[place] as usize)
    }

    /// An atom as it is scored. Halves are widened into `room`.
    #[inline(always)]
    pub fn values<'s>(&'s self, place: usize, room: &'s mut [f32]) -> &'s [f32] {
        let record = self.records.get(self.number(place));
        if !self.format.packing.is_packed() {
            return bytemuck::cast_slice(record);
        }
        self.format.widen(record, room);
        if let (true, Some(factors)) = (self.format.has_factors(), record.last_chunk()) {
            rescale(room, factors.map(f32::from_bits));
        }
        room
    }

    #[inline(always)]
    pub fn is_masked(&self, atom: usize) -> bool {
        self.mask.as_ref().is_some_and(|(mask, packing)| match packing {
            Packing::Bits => mask.get(atom / 32)[0] >> (atom % 32) & 1 == 1,
            _ => mask.get(atom)[0] != 0,
        })
    }

    /// What is added to an atom's dot product. A mask is a NaN, which is never chosen; and no bias
    /// is +0, which changes no sum that began at +0.
    #[inline(always)]
    pub fn bias(&self, place: usize) -> f32 {
        let atom = self.number(place);
        let is_masked = self.is_masked(atom);
        if is_masked { f32::NAN } else { self.bias.as_ref().map_or(0.0, |bias| bias.get(atom)[0]) }
    }

    /// The biases of up to 16 atoms, then NaN. The first place is a multiple of 16.
    #[inline(always)]
    pub fn panel_bias<S: Simd>(&self, simd: S, places: Range<usize>) -> f32x16<S> {
        let (zeros, first) = (f32x16::splat(simd, 0.0), places.start);
        match (&self.bias, &self.mask, self.list) {
            (None, None, _) if places.len() == PANEL => zeros,
            (None, Some((mask, Packing::Bits)), None) if places.len() == PANEL => {
                let own = u32x16::load_array(simd, std::array::from_fn(|lane| 1 << lane));
                let is_masked = (own & (mask.get(first / 32)[0] >> (first % 32))).simd_eq(own);
                is_masked.select(f32x16::splat(simd, f32::NAN), zeros)
            }
            _ => {
                let mut lanes = [f32::NAN; PANEL];
                lanes.iter_mut().zip(places).for_each(|(lane, place)| *lane = self.bias(place));
                lanes.simd_into(simd)
            }
        }
    }

    pub fn has_thresholds(&self) -> bool {
        self.thresholds.is_some()
    }

    /// What an atom's merit must exceed, if it has a threshold of its own.
    #[inline(always)]
    pub fn threshold(&self, place: usize) -> Option<f32> {
        Some(self.thresholds.as_ref()?.get(self.number(place))[0])
    }

    /// The same for up to 16 atoms, and then the last one's again.
    #[inline(always)]
    pub fn panel_thresholds<S: Simd>(&self, simd: S, places: Range<usize>) -> Option<f32x16<S>> {
        let (all, last) = (self.thresholds.as_ref()?, places.end - 1);
        let threshold = |lane: usize| all.get(self.number(last.min(places.start + lane)))[0];
        Some(f32x16::load_array(simd, std::array::from_fn(threshold)))
    }

    /// Scores from the sums of their terms.
    #[inline(always)]
    pub fn scores<S: Simd>(&self, mut sums: f32x16<S>, bias: f32x16<S>) -> f32x16<S> {
        if self.format.metric == Metric::Cosine {
            let one = f32x16::splat(sums.simd, 1.0);
            sums = sums.abs().simd_gt(one).select(one.copysign(sums), sums);
        }
        sums + bias
    }

    pub fn panel(&self) -> Panel {
        let Format { width, packing, .. } = self.format;
        let widened = vec![0.0; if packing.is_packed() { PANEL * width } else { 0 }];
        Panel { columns: vec![Column::default(); width], widened }
    }

    /// Fills `panel` with the atoms at `place(0)` to `place(15)`.
    #[inline(always)]
    pub fn pack<S: Simd>(&self, simd: S, place: impl Fn(usize) -> usize, panel: &mut Panel) {
        let (width, mut atoms): (_, [&[f32]; PANEL]) = (panel.columns.len(), [&[]; PANEL]);
        if self.format.packing.is_packed() {
            let rooms = panel.widened.chunks_exact_mut(width);
            for (lane, (values, room)) in atoms.iter_mut().zip(rooms).enumerate() {
                *values = &self.values(place(lane), room)[..width];
            }
        } else {
            // Most panels lie together, and then need only one look-up.
            let first = self.number(place(0));
            let run: &[f32] = bytemuck::cast_slice(self.records.run_from(first));
            if (0..PANEL).all(|lane| self.number(place(lane)) == first + lane)
                && run.len() >= PANEL * width
            {
                atoms = std::array::from_fn(|lane| &run[lane * width..][..width]);
            } else {
                for (lane, values) in atoms.iter_mut().enumerate() {
                    *values =
                        &bytemuck::cast_slice(self.records.get(self.number(place(lane))))[..width];
                }
            }
        }
        transpose(simd, atoms, &mut panel.columns);
    }
}

#[inline(always)]
fn transpose<S: Simd>(simd: S, atoms: [&[f32]; PANEL], panel: &mut [Column]) {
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

/// A perfect shuffle of a square's 256 numbers. Four of them transpose it.
#[inline(always)]
fn shuffled<S: Simd>(lines: [f32x16<S>; PANEL]) -> [f32x16<S>; PANEL] {
    let mut next = lines;
    for line in 0..PANEL / 2 {
        (next[2 * line], next[2 * line + 1]) = lines[line].interleave(lines[line + PANEL / 2]);
    }
    next
}
