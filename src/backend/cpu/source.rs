//! A locked dictionary, read a panel of 16 atoms at a time.

use std::ops::Range;

use fearless_simd::{f32x4, f32x16, prelude::*, u32x16};

use super::{halves::widen, normalise::rescale};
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
    pub widened: Vec<f32>,
}

/// Sixteen atoms as they are stored.
pub(super) type Records<'a> = [&'a [u32]; PANEL];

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
    own_mask: Option<Rows<'a, u32>>,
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
            own_mask: atoms.own_mask.as_ref().map(|mask| reading.rows(mask, 1)).transpose()?,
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

    #[inline(always)]
    pub fn record(&self, place: usize) -> &'a [u32] {
        self.records.get(self.number(place))
    }

    /// The words of a whole panel, if they lie together as most do.
    #[inline(always)]
    pub fn run_of(&self, places: &Range<usize>) -> Option<&'a [u32]> {
        let is_whole = self.list.is_none() && places.len() == PANEL;
        is_whole.then(|| self.records.run_from(places.start))?.get(..PANEL * self.format.words())
    }

    /// The records of up to 16 atoms, and then the last one's again.
    #[inline(always)]
    pub fn records_of(&self, places: &Range<usize>) -> Records<'a> {
        let (Some(run), words) = (self.run_of(places), self.format.words()) else {
            return self.records_at(places.len(), |lane| places.start + lane);
        };
        let mut records = [run; PANEL];
        for (lane, record) in records.iter_mut().enumerate() {
            *record = &run[lane * words..][..words];
        }
        records
    }

    /// The same for so many atoms from anywhere.
    #[inline(always)]
    pub fn records_at(&self, count: usize, place: impl Fn(usize) -> usize) -> Records<'a> {
        let mut records = [self.record(place(count - 1)); PANEL];
        for (lane, record) in records[..count - 1].iter_mut().enumerate() {
            *record = self.record(place(lane));
        }
        records
    }

    /// An atom as it is scored. Halves are widened into `room`.
    #[inline(always)]
    pub fn values<'s, S: Simd>(
        &self,
        simd: S,
        record: &'s [u32],
        room: &'s mut [f32],
    ) -> &'s [f32] {
        if !self.format.packing.is_packed() {
            return bytemuck::cast_slice(record);
        }
        widen(simd, self.format, record, room);
        if let (true, Some(factors)) = (self.format.has_factors(), record.last_chunk()) {
            rescale(room, factors.map(f32::from_bits));
        }
        room
    }

    /// The same for 16.
    #[inline(always)]
    pub fn values_of<'s, S: Simd>(
        &self,
        simd: S,
        records: &Records<'s>,
        room: &'s mut [f32],
    ) -> [&'s [f32]; PANEL] {
        let (mut atoms, mut rooms) = ([&[][..]; PANEL], room.chunks_exact_mut(self.format.width));
        for (atom, record) in atoms.iter_mut().zip(records) {
            *atom = self.values(simd, record, rooms.next().unwrap_or_default());
        }
        atoms
    }

    #[inline(always)]
    pub fn is_masked(&self, atom: usize) -> bool {
        self.mask.as_ref().is_some_and(|(mask, packing)| match packing {
            Packing::Bits => mask.get(atom / 32)[0] >> (atom % 32) & 1 == 1,
            _ => mask.get(atom)[0] != 0,
        })
    }

    /// Whether any search could choose an atom, whatever this one's filter says.
    pub fn is_live(&self, atom: usize) -> bool {
        self.own_mask.as_ref().is_none_or(|mask| mask.get(atom / 32)[0] >> (atom % 32) & 1 == 0)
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

    /// Fills `panel` with some atoms.
    #[inline(always)]
    pub fn pack<S: Simd>(&self, simd: S, records: &Records<'_>, panel: &mut Panel) {
        transpose(simd, self.values_of(simd, records, &mut panel.widened), &mut panel.columns);
    }
}

/// Writes the columns of 16 vectors.
#[inline(always)]
pub(super) fn transpose<S: Simd>(simd: S, mut atoms: [&[f32]; PANEL], panel: &mut [Column]) {
    atoms.iter_mut().for_each(|values| *values = &values[..panel.len()]);
    // Where a register holds a whole column, 16 columns are turned at once.
    let done = if S::f32s::LEN == PANEL { panel.len() / PANEL * PANEL } else { 0 };
    for (square, columns) in panel[..done].as_chunks_mut::<PANEL>().0.iter_mut().enumerate() {
        let mut lines = [f32x16::splat(simd, 0.0); PANEL];
        for (line, values) in lines.iter_mut().zip(atoms) {
            *line = f32x16::from_slice(simd, &values[PANEL * square..][..PANEL]);
        }
        for (column, line) in columns.iter_mut().zip(turned_square(lines)) {
            column.0 = line.to_array();
        }
    }
    let (quads, rest) = panel.as_chunks_mut::<4>();
    for (four, atoms) in atoms.as_chunks::<4>().0.iter().enumerate() {
        let [a, b, c, d] = atoms.map(|values| &values.as_chunks::<4>().0[..quads.len()]);
        for quad in done / 4..quads.len() {
            let load = |values: &[[f32; 4]]| f32x4::load_array_ref(simd, &values[quad]);
            let columns = turned([load(a), load(b), load(c), load(d)]);
            for (Column(to), column) in quads[quad].iter_mut().zip(&columns) {
                to.as_chunks_mut().0[four] = column.to_array();
            }
        }
    }
    for (index, Column(column)) in (4 * quads.len()..).zip(rest) {
        for (to, values) in column.iter_mut().zip(&atoms) {
            *to = values[index];
        }
    }
}

#[inline(always)]
pub(super) fn turned<S: Simd>([a, b, c, d]: [f32x4<S>; 4]) -> [f32x4<S>; 4] {
    let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
    let ((w, x), (y, z)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
    [w, x, y, z]
}

#[inline(always)]
pub(super) fn turned_square<S: Simd>(lines: [f32x16<S>; PANEL]) -> [f32x16<S>; PANEL] {
    shuffled(shuffled(shuffled(shuffled(lines))))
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
