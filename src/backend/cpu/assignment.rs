//! Each of many rows' best among a few atoms, which is k-means' assignment.
//!
//! Lists and codes would cost more here than the scores do. So rows lie across the lanes, and each keeps
//! only its best two estimates: of `x·d`, or for distances of `x·d − ‖d‖²/2`. If those are further apart
//! than rounding can explain, the first wins, and only its score is summed in the reference's order.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::source::{Column, Panel, Source, transpose};
use crate::{
    backend::Search,
    plan::search::{Metric, screen, tiles::PANEL},
    results::Rank,
};

/// The atoms whose columns lie side by side.
const GROUP: usize = 8;

/// All the atoms: for distances, less their mean.
pub(super) struct Centroids {
    centre: Vec<f32>,
    /// For each group: what an estimate starts from, which is −∞ for an atom that may not be chosen; and
    /// then each column.
    groups: Vec<[f32; GROUP]>,
    /// The largest `‖d‖²`, or NaN.
    most_squares: f32,
}

/// The working memory of one thread.
pub(super) struct Room {
    rows: Vec<Column>,
    centred: Vec<Column>,
    winners: Panel,
}

impl Room {
    pub fn new(source: &Source<'_>) -> Self {
        let columns = || vec![Column::default(); source.format.width];
        Self { rows: columns(), centred: columns(), winners: source.panel() }
    }
}

impl Centroids {
    pub fn suit(op: &Search<'_>) -> bool {
        let atoms = op.atoms;
        op.tiling.assigns
            && op.rows.rows() >= PANEL
            && atoms.screen
            && op.rank != Rank::Magnitude
            && atoms.bias.is_none()
            && !atoms.has_threshold()
    }

    /// There are none if most of the first rows are in doubt, as duplicates and far outliers leave them.
    #[inline(always)]
    pub fn for_rows<S: Simd>(simd: S, source: &Source<'_>, first: [&[f32]; PANEL]) -> Option<Self> {
        let centroids = Self::new(simd, source);
        let (.., sure) = centroids.assign(simd, source, first, &mut Room::new(source));
        (sure.count_ones() as usize >= PANEL / 2).then_some(centroids)
    }

    #[inline(always)]
    fn new<S: Simd>(simd: S, source: &Source<'_>) -> Self {
        let (width, groups) = (source.format.width, source.count.div_ceil(GROUP));
        let live = || (0..source.count).filter(|&place| !source.is_masked(source.number(place)));
        let (mut centre, mut room) = (vec![0.0; width], vec![0.0; width]);
        let (share, is_distance) =
            (1.0 / live().count() as f32, source.format.metric == Metric::Distance);
        for place in live().filter(|_| is_distance) {
            let atom = source.values(simd, source.record(place), &mut room);
            centre.iter_mut().zip(atom).for_each(|(mean, x)| *mean += share * x);
        }

        let (mut groups, mut most_squares) = (vec![[0.0; GROUP]; groups * (1 + width)], 0.0_f32);
        groups.iter_mut().step_by(1 + width).for_each(|first| first.fill(f32::NEG_INFINITY));
        for place in live() {
            let atom = source.values(simd, source.record(place), &mut room);
            let (group, mut squares) = (&mut groups[place / GROUP * (1 + width)..], 0.0_f32);
            for (column, (x, mean)) in group[1..].iter_mut().zip(atom.iter().zip(&centre)) {
                column[place % GROUP] = x - mean;
                squares += (x - mean) * (x - mean);
            }
            group[0][place % GROUP] = if is_distance { -squares / 2.0 } else { 0.0 };
            if squares > most_squares || squares.is_nan() {
                most_squares = squares;
            }
        }
        Self { centre, groups, most_squares }
    }

    /// The place of each row's best atom, its score, and a bit for each row of which that is sure.
    #[inline(always)]
    pub fn assign<S: Simd>(
        &self,
        simd: S,
        source: &Source<'_>,
        rows: [&[f32]; PANEL],
        room: &mut Room,
    ) -> ([u32; PANEL], [f32; PANEL], u64) {
        transpose(simd, rows, &mut room.rows);
        let mut squares = f32x16::splat(simd, 0.0);
        for ((to, Column(x)), &mean) in room.centred.iter_mut().zip(&room.rows).zip(&self.centre) {
            let x = f32x16::load_array_ref(simd, x) - mean;
            (to.0, squares) = (x.to_array(), x.mul_add(x, squares));
        }
        // As many sums as leave registers for the operands.
        let (places, lead) = match S::f32s::LEN {
            16 => self.race::<S, 8>(simd, &room.centred),
            4 if !cfg!(target_arch = "aarch64") => self.race::<S, 2>(simd, &room.centred),
            _ => self.race::<S, 4>(simd, &room.centred),
        };
        let is_distance = source.format.metric == Metric::Distance;
        let is_in_range = (squares + self.most_squares).simd_lt(screen::RANGE.powi(2));
        // The least normal number is more than all that has underflowed in any sum.
        let (squares, most) = (squares + f32::MIN_POSITIVE, self.most_squares + f32::MIN_POSITIVE);
        let size = if is_distance { squares + most } else { squares.sqrt() * (2.0 * most.sqrt()) };
        let doubt = size * (4.0 * screen::distance_rounding(self.centre.len())) as f32;
        let is_sure = lead.simd_gt(doubt + f32::MIN_POSITIVE) & is_in_range;

        let records =
            source.records_at(PANEL, |lane| (places[lane] as usize).min(source.count - 1));
        source.pack(simd, &records, &mut room.winners);
        let (mut sums, zeros) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
        for (Column(x), Column(d)) in room.rows.iter().zip(&room.winners.columns) {
            let (x, d) = (f32x16::load_array_ref(simd, x), f32x16::load_array_ref(simd, d));
            sums += if is_distance { (d - x) * (d - x) } else { d * x };
        }
        (places, source.scores(sums, zeros).to_array(), is_sure.to_bitmask())
    }

    /// The place of each row's best estimate, and its lead over the second.
    #[inline(always)]
    fn race<S: Simd, const N: usize>(&self, simd: S, rows: &[Column]) -> ([u32; PANEL], f32x16<S>) {
        let mut best = f32x16::splat(simd, f32::NEG_INFINITY);
        let (mut second, mut places, mut place) =
            (best, u32x16::splat(simd, 0), u32x16::splat(simd, 0));
        for group in self.groups.chunks_exact(1 + rows.len()) {
            for part in 0..GROUP / N {
                let mut sums = [best; N];
                for (sum, &start) in sums.iter_mut().zip(&group[0].as_chunks::<N>().0[part]) {
                    *sum = f32x16::splat(simd, start);
                }
                for (Column(x), column) in rows.iter().zip(&group[1..]) {
                    let x = f32x16::load_array_ref(simd, x);
                    for (sum, &d) in sums.iter_mut().zip(&column.as_chunks::<N>().0[part]) {
                        *sum = x.mul_add(f32x16::splat(simd, d), *sum);
                    }
                }
                // In pairs, so that each update of `places` waits for half as many.
                for &[a, b] in sums.as_chunks().0 {
                    let (high, low) = (a.max(b), a.min(b));
                    places =
                        high.simd_gt(best).select(b.simd_gt(a).select(place + 1, place), places);
                    second = second.max(low).max(best.min(high));
                    (best, place) = (best.max(high), place + 2);
                }
            }
        }
        (places.to_array(), best - second)
    }
}
