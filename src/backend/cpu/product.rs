//! The plain kernel: exact f32 scores, with 16 atoms across the lanes and `R` rows in registers.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use super::{
    order::scattered,
    source::{Column, Source},
};
use crate::{
    plan::search::{Metric, tiles::PANEL},
    results::{Rank, Selector},
};

/// A row, and the best atoms found for it so far.
pub(super) struct Row<'a> {
    pub values: &'a [f32],
    pub best: Selector,
    /// Whether the screen has seen all its atoms so far.
    pub is_certified: bool,
}

/// The sums of `R` rows' terms with a panel, each in the reference's order. Distances are negated,
/// so that more is always better.
#[inline(always)]
pub(super) fn sums<S: Simd, const R: usize>(
    simd: S,
    metric: Metric,
    rows: &[[f32; R]],
    panel: &[Column],
) -> [f32x16<S>; R] {
    match metric {
        Metric::Distance => sums_of::<S, R, true>(simd, rows, panel),
        _ => sums_of::<S, R, false>(simd, rows, panel),
    }
}

#[inline(always)]
fn sums_of<S: Simd, const R: usize, const DISTANCE: bool>(
    simd: S,
    rows: &[[f32; R]],
    panel: &[Column],
) -> [f32x16<S>; R] {
    let mut sums = [f32x16::splat(simd, 0.0); R];
    for (values, Column(column)) in rows.iter().zip(panel) {
        let column = f32x16::load_array_ref(simd, column);
        for row in 0..R {
            if DISTANCE {
                let difference = column - values[row];
                sums[row] -= difference * difference;
            } else {
                sums[row] += column * values[row];
            }
        }
    }
    sums
}

/// Offers `atoms` to each of `rows`.
#[inline(always)]
pub(super) fn search<S: Simd, const R: usize>(
    simd: S,
    source: &Source<'_>,
    rank: Rank,
    rows: &mut [&mut Row<'_>],
    atoms: Range<usize>,
) {
    let width = source.format.width;
    let mut packed = vec![[0.0; R]; rows.len().div_ceil(R) * width];
    for (index, row) in rows.iter().enumerate() {
        let columns = packed[index / R * width..].iter_mut();
        columns.zip(row.values).for_each(|(column, &x)| column[index % R] = x);
    }
    let (mut panel, mut floors, mut end) = (source.panel(), vec![0.0; rows.len()], usize::MAX);

    for atoms in scattered(atoms, PANEL, 4 * source.format.words(), rows.len()) {
        if atoms.start < end {
            // These atoms may win ties that the last ones could not.
            floors.iter_mut().zip(&*rows).for_each(|(it, row)| *it = row.best.floor(atoms.start));
        }
        end = atoms.end;
        let bias = source.panel_bias(simd, atoms.clone());
        if bias.is_nan().all_true() {
            continue;
        }
        let thresholds = source.panel_thresholds(simd, atoms.clone());
        source.pack(simd, &source.records_of(&atoms), &mut panel);
        let tiles = rows.chunks_mut(R).zip(floors.chunks_mut(R));
        for (packed, (rows, floors)) in packed.chunks_exact(width).zip(tiles) {
            let sums = sums(simd, source.format.metric, packed, &panel.columns);
            for (sum, (row, floor)) in sums.iter().zip(rows.iter_mut().zip(floors)) {
                let scores = source.scores(*sum, bias);
                offer(scores, thresholds, rank, atoms.start, &mut row.best, floor);
            }
        }
    }
}

/// Offers those of a panel's scores that reach `floor`, and raises that for the atoms after them.
#[inline(always)]
pub(super) fn offer<S: Simd>(
    scores: f32x16<S>,
    thresholds: Option<f32x16<S>>,
    rank: Rank,
    first_atom: usize,
    best: &mut Selector,
    floor: &mut f32,
) {
    #[inline(never)]
    fn offer_lanes(best: &mut Selector, first: usize, scores: &[f32; PANEL], lanes: u64) -> f32 {
        set_bits(lanes).for_each(|lane| best.offer((first + lane) as u32, scores[lane]));
        best.floor(first + PANEL)
    }

    let merits = if rank == Rank::Magnitude { scores.abs() } else { scores };
    let mut winners = merits.simd_ge(*floor);
    if let Some(thresholds) = thresholds {
        winners &= merits.simd_gt(thresholds);
    }
    if winners.any_true() {
        *floor = offer_lanes(best, first_atom, &scores, winners.to_bitmask());
    }
}

pub(super) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}
