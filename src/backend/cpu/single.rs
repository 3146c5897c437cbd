//! The plain kernel for one row, which is also the one that rescores.
//!
//! Turning a panel would cost more than its one row's sums. So the terms are made where the atoms lie,
//! and only those are turned, in registers.

use std::ops::Range;

use fearless_simd::{f32x4, f32x16, prelude::*};

use super::{
    lanes::prefetch,
    order::scattered,
    product::{self, Row},
    source::{Panel, Records, Source, turned, turned_square},
};
use crate::{
    plan::search::{Metric, tiles::PANEL},
    results::Rank,
};

/// Offers `atoms` to a row.
#[inline(always)]
pub(super) fn search<S: Simd>(
    simd: S,
    source: &Source<'_>,
    rank: Rank,
    row: &mut Row<'_>,
    atoms: Range<usize>,
) {
    let (mut panel, mut floor, mut end) = (source.panel(), 0.0, usize::MAX);
    let is_narrow = source.format.width <= 12 && !source.format.packing.is_packed();
    let mut parts = scattered(atoms, PANEL, 4 * source.format.words(), 1).peekable();
    while let Some(atoms) = parts.next() {
        if atoms.start < end {
            floor = row.best.floor(atoms.start);
        }
        end = atoms.end;
        let bias = source.panel_bias(simd, atoms.clone());
        if !bias.is_nan().all_true() {
            let sums = match source.run_of(&atoms).filter(|_| is_narrow) {
                Some(run) => narrow_sums(simd, source.format.metric, row.values, run),
                None => {
                    let next = source.records_of(parts.peek().unwrap_or(&atoms));
                    sums(simd, source, row.values, [&source.records_of(&atoms), &next], &mut panel)
                }
            };
            let scores = source.scores(sums, bias);
            let thresholds = source.panel_thresholds(simd, atoms.clone());
            product::offer(scores, thresholds, rank, atoms.start, &mut row.best, &mut floor);
        }
    }
}

/// The sums with 16 atoms that lie together, and are so short that finding each would cost the most.
#[inline(always)]
fn narrow_sums<S: Simd>(simd: S, metric: Metric, row: &[f32], run: &[u32]) -> f32x16<S> {
    let mut sums = f32x16::splat(simd, 0.0);
    for (column, &x) in row.iter().enumerate() {
        let mut d = [0.0; PANEL];
        for (lane, d) in d.iter_mut().enumerate() {
            *d = f32::from_bits(run[lane * row.len() + column]);
        }
        sums = add_column(sums, metric == Metric::Distance, x, f32x16::load_array(simd, d));
    }
    sums
}

#[inline(always)]
fn add_column<S: Simd>(sums: f32x16<S>, is_distance: bool, x: f32, d: f32x16<S>) -> f32x16<S> {
    if is_distance { sums - (d - x) * (d - x) } else { sums + d * x }
}

/// What [`product::sums`] gives for a row and some records. Meanwhile the next ones are fetched.
#[inline(always)]
pub(super) fn sums<S: Simd>(
    simd: S,
    source: &Source<'_>,
    row: &[f32],
    [records, next]: [&Records<'_>; 2],
    panel: &mut Panel,
) -> f32x16<S> {
    let atoms = source.values_of(simd, records, &mut panel.widened);
    match source.format.metric {
        Metric::Distance => sums_of::<S, true>(simd, row, &atoms, next),
        _ => sums_of::<S, false>(simd, row, &atoms, next),
    }
}

#[inline(always)]
fn sums_of<S: Simd, const DISTANCE: bool>(
    simd: S,
    row: &[f32],
    atoms: &[&[f32]; PANEL],
    next: &Records<'_>,
) -> f32x16<S> {
    let (mut sums, mut ahead) = (f32x16::splat(simd, 0.0), Ahead { next, atom: 0, word: 0 });
    // Where a register holds a whole column, 16 columns are turned at once.
    let squares = if S::f32s::LEN == PANEL { row.as_chunks::<PANEL>().0 } else { &[] };
    for (square, x) in squares.iter().enumerate() {
        ahead.fetch(PANEL);
        let x = f32x16::load_array_ref(simd, x);
        let mut lines = [x; PANEL];
        for (line, values) in lines.iter_mut().zip(atoms) {
            let d = f32x16::load_array_ref(simd, &values.as_chunks().0[square]);
            *line = if DISTANCE { (d - x) * (d - x) } else { d * x };
        }
        for terms in &turned_square(lines) {
            sums = if DISTANCE { sums - *terms } else { sums + *terms };
        }
    }

    let (quads, rest) = row.as_chunks::<4>();
    let mut by_quad = [quads; PANEL];
    for (by_quad, values) in by_quad.iter_mut().zip(atoms) {
        *by_quad = &values.as_chunks().0[..quads.len()];
    }
    let (low, high) = sums.split();
    let mut sums = [low.split().0, low.split().1, high.split().0, high.split().1];
    for (quad, x) in quads.iter().enumerate().skip(4 * squares.len()) {
        ahead.fetch(4);
        let x = f32x4::load_array_ref(simd, x);
        // Unrolled by hand, since WebAssembly is built for size.
        macro_rules! each {
            ($($four:literal)*) => {$(
                let [a, b, c, d] = turned([
                    terms::<S, DISTANCE>(x, &by_quad[4 * $four][quad]),
                    terms::<S, DISTANCE>(x, &by_quad[4 * $four + 1][quad]),
                    terms::<S, DISTANCE>(x, &by_quad[4 * $four + 2][quad]),
                    terms::<S, DISTANCE>(x, &by_quad[4 * $four + 3][quad]),
                ]);
                let sum = sums[$four];
                sums[$four] = if DISTANCE { sum - a - b - c - d } else { sum + a + b + c + d };
            )*};
        }
        each!(0 1 2 3);
    }
    let mut sums = sums[0].combine(sums[1]).combine(sums[2].combine(sums[3]));
    for (column, &x) in (4 * quads.len()..).zip(rest) {
        let mut d = [0.0; PANEL];
        d.iter_mut().zip(atoms).for_each(|(d, values)| *d = values[column]);
        sums = add_column(sums, DISTANCE, x, f32x16::load_array(simd, d));
    }
    sums
}

/// Fetches the next records as fast as the present ones are read, but in the order of memory.
struct Ahead<'a> {
    next: &'a Records<'a>,
    atom: usize,
    word: usize,
}

impl Ahead<'_> {
    #[inline(always)]
    fn fetch(&mut self, lines: usize) {
        for _ in 0..lines {
            let Self { next, atom, word } = *self;
            prefetch(next[atom % PANEL].as_ptr().wrapping_add(word));
            (self.atom, self.word) =
                if word + 16 < next[0].len() { (atom, word + 16) } else { (atom + 1, 0) };
        }
    }
}

#[inline(always)]
fn terms<S: Simd, const DISTANCE: bool>(x: f32x4<S>, quad: &[f32; 4]) -> f32x4<S> {
    let d = f32x4::load_array_ref(x.simd, quad);
    if DISTANCE { (d - x) * (d - x) } else { d * x }
}
