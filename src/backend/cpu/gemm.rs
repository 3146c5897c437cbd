//! One matrix product in f32, blocked for the caches.
//!
//! Both factors are first copied into *panels* of 16 lines side by side. Each number of the result
//! adds up its terms in ascending order, a fixed number at a time, so no result depends on the threads.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{
    parallel,
    source::{Column, transpose},
};
use crate::{memory::split, plan::search::tiles::PANEL};

/// The terms that are summed in registers. Their panels of B stay in the first-level cache.
const DEPTH: usize = 256;
/// The terms, and the columns, of B that are copied at a time.
const SLAB: usize = 1024;
/// The most rows in a task. Their panels stay in the second-level cache.
const TASK_ROWS: usize = 192;
/// The multiplications that repay waking a thread.
pub(super) const TASK_WORK: usize = 1 << 20;

/// A as its rows, or B as its columns. One of the two steps is 1, unless there is only one such place.
#[derive(Clone, Copy)]
pub(super) struct Factor<'a> {
    pub values: &'a [f32],
    pub line_step: usize,
    pub term_step: usize,
}

/// `C = α·A·B + β·C`.
#[derive(Clone, Copy)]
pub(super) struct Gemm<'a> {
    pub level: Level,
    /// Whether it may share its work among threads.
    pub is_shared: bool,
    /// The rows, the columns and the terms. None is 0.
    pub lens: [usize; 3],
    pub factors: [Factor<'a>; 2],
    /// How far C goes for the next row.
    pub row_step: usize,
    pub alpha: f32,
    /// If it is 0, C is not read.
    pub beta: f32,
    /// Whether C will be symmetric, so that only its lower half is summed.
    pub is_symmetric: bool,
}

impl Gemm<'_> {
    /// `room` is for B's panels. A symmetric C must have no gaps between its rows.
    pub fn run(&self, c: &mut [f32], room: &mut Vec<Column>) {
        let [rows, columns, terms] = self.lens;
        let work = (rows * columns.min(SLAB)).saturating_mul(terms.min(SLAB));
        let most = if self.is_shared { parallel::threads() } else { 1 };
        let threads = (work / TASK_WORK).clamp(1, most);
        let tasks = if self.is_symmetric && threads > 1 { 2 * threads } else { threads };
        let task_rows = rows.div_ceil(tasks).next_multiple_of(PANEL).min(TASK_ROWS);
        let c = &mut c[..(rows - 1) * self.row_step + columns];
        for columns in split(0..columns, SLAB) {
            for terms in split(0..terms, SLAB) {
                let slab = Slab::new(self, columns.clone(), terms, room, threads);
                // Of a symmetric result, the last rows are the longest.
                let tasks = split(0..rows, task_rows).zip(c.chunks_mut(task_rows * self.row_step));
                let tasks = Vec::from_iter(tasks).into_iter().rev();
                share(threads, tasks, |(rows, c)| {
                    dispatch!(self.level, simd => self.task(simd, &slab, rows, c));
                });
            }
        }
        if self.is_symmetric {
            dispatch!(self.level, simd => mirror(simd, c, rows));
        }
    }

    #[inline(always)]
    fn task<S: Simd>(&self, simd: S, slab: &Slab<'_>, rows: Range<usize>, c: &mut [f32]) {
        // As many sums as leave registers for the operands.
        match S::f32s::LEN {
            16 => self.tiles::<S, 8, 2>(simd, slab, rows, c),
            4 if !cfg!(target_arch = "aarch64") => self.tiles::<S, 2, 1>(simd, slab, rows, c),
            _ => self.tiles::<S, 6, 1>(simd, slab, rows, c),
        }
    }

    #[inline(always)]
    fn tiles<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        slab: &Slab<'_>,
        rows: Range<usize>,
        c: &mut [f32],
    ) {
        // A panel of A holds only whole tiles.
        let height = PANEL / ROWS * ROWS;
        let end = if self.is_symmetric { slab.columns.end.min(rows.end) } else { slab.columns.end };
        let mut room =
            vec![Column::default(); rows.len().div_ceil(height) * slab.terms.len().min(DEPTH)];
        for terms in split(slab.terms.clone(), DEPTH).filter(|_| slab.columns.start < end) {
            let beta = if terms.start == 0 { self.beta } else { 1.0 };
            for (lines, panel) in split(rows.clone(), height).zip(room.chunks_mut(terms.len())) {
                self.factors[0].pack(simd, lines, terms.start, panel);
            }
            for columns in split(slab.columns.start..end, PANELS * PANEL) {
                let b = slab.panels::<PANELS>(columns.start, &terms);
                for (lines, a) in split(rows.clone(), height).zip(room.chunks(terms.len())) {
                    for tile in split(lines.clone(), ROWS) {
                        if self.is_symmetric && tile.end <= columns.start {
                            continue;
                        }
                        let sums = sums::<S, ROWS, PANELS>(simd, a, tile.start - lines.start, b);
                        for (row, sums) in tile.zip(sums) {
                            let own = &mut c[(row - rows.start) * self.row_step..][columns.clone()];
                            store(own, sums, [self.alpha, beta]);
                        }
                    }
                }
            }
        }
    }
}

/// The products of the lines of A from `first` on, and all those of B.
#[inline(always)]
fn sums<S: Simd, const ROWS: usize, const PANELS: usize>(
    simd: S,
    a: &[Column],
    first: usize,
    b: [&[Column]; PANELS],
) -> [[f32x16<S>; PANELS]; ROWS] {
    let (first, b) = (first.min(PANEL - ROWS), b.map(|panel| &panel[..a.len()]));
    let mut sums = [[f32x16::splat(simd, 0.0); PANELS]; ROWS];
    for (term, Column(a)) in a.iter().enumerate() {
        for (panel, b) in b.iter().enumerate() {
            let b = f32x16::load_array_ref(simd, &b[term].0);
            for (row, sums) in sums.iter_mut().enumerate() {
                sums[panel] = b.mul_add(a[first + row], sums[panel]);
            }
        }
    }
    sums
}

#[inline(always)]
fn store<S: Simd, const PANELS: usize>(
    c: &mut [f32],
    sums: [f32x16<S>; PANELS],
    [alpha, beta]: [f32; 2],
) {
    for (c, sums) in c.chunks_mut(PANEL).zip(sums) {
        let sums = sums * alpha;
        if let Some(whole) = c.as_mut_array::<PANEL>() {
            let kept = || f32x16::load_array_ref(sums.simd, whole) * beta;
            *whole = if beta == 0.0 { sums } else { sums + kept() }.to_array();
        } else {
            for (c, sum) in c.iter_mut().zip(sums.to_array()) {
                *c = if beta == 0.0 { sum } else { sum + *c * beta };
            }
        }
    }
}

/// Copies the lower half of a square matrix to the upper.
#[inline(always)]
fn mirror<S: Simd>(simd: S, c: &mut [f32], len: usize) {
    let mut block = [Column::default(); PANEL];
    for rows in split(0..len, PANEL) {
        for first in (0..rows.start).step_by(PANEL) {
            let lower = Factor { values: c, line_step: len, term_step: 1 };
            lower.pack(simd, rows.clone(), first, &mut block);
            for (column, Column(turned)) in (first..).zip(&block) {
                copy(&turned[..rows.len()], &mut c[column * len..][rows.clone()]);
            }
        }
        for row in rows.clone() {
            (rows.start..row).for_each(|column| c[column * len + row] = c[row * len + column]);
        }
    }
}

/// For up to 16 numbers, which are nearly always that many.
#[inline(always)]
fn copy(from: &[f32], to: &mut [f32]) {
    match (from.as_array::<PANEL>(), to.as_mut_array()) {
        (Some(from), Some(to)) => *to = *from,
        _ => to.copy_from_slice(from),
    }
}

impl Factor<'_> {
    /// Fills a panel with up to 16 lines, from the term `first` on. Any other lanes hold anything.
    #[inline(always)]
    fn pack<S: Simd>(&self, simd: S, lines: Range<usize>, first: usize, panel: &mut [Column]) {
        let values = &self.values[lines.start * self.line_step + first * self.term_step..];
        if self.term_step <= 1 {
            let mut all = [values; PANEL];
            for (lane, line) in all.iter_mut().enumerate().take(lines.len()) {
                *line = &values[lane * self.line_step..];
            }
            return transpose(simd, all, panel);
        }
        for (term, Column(to)) in panel.iter_mut().enumerate() {
            copy(&values[term * self.term_step..][..lines.len()], &mut to[..lines.len()]);
        }
    }
}

/// Part of B, in panels.
struct Slab<'a> {
    columns: Range<usize>,
    terms: Range<usize>,
    room: &'a [Column],
}

impl<'a> Slab<'a> {
    fn new(
        gemm: &Gemm<'_>,
        columns: Range<usize>,
        terms: Range<usize>,
        room: &'a mut Vec<Column>,
        threads: usize,
    ) -> Self {
        /// In a task. Where their lines lie side by side, they are read together.
        const PANELS: usize = 8;
        let len = columns.len().div_ceil(PANEL) * terms.len();
        room.resize(room.len().max(len), Column::default());
        let parts = split(columns.clone(), PANELS * PANEL);
        let parts = parts.zip(room[..len].chunks_mut(PANELS * terms.len()));
        share(threads, parts, |(columns, room)| {
            for part in
                split(0..terms.len(), if gemm.factors[1].term_step <= 1 { SLAB } else { 32 })
            {
                let panels = split(columns.clone(), PANEL).zip(room.chunks_mut(terms.len()));
                dispatch!(gemm.level, simd => for (lines, panel) in panels {
                    let first = terms.start + part.start;
                    gemm.factors[1].pack(simd, lines, first, &mut panel[part.clone()]);
                });
            }
        });
        Self { columns, terms, room: &room[..len] }
    }

    /// Some terms of those from a column on. Past the end, the last comes again.
    #[inline(always)]
    fn panels<const PANELS: usize>(
        &self,
        column: usize,
        terms: &Range<usize>,
    ) -> [&'a [Column]; PANELS] {
        let (first, last) =
            ((column - self.columns.start) / PANEL, (self.columns.len() - 1) / PANEL);
        std::array::from_fn(|panel| {
            let start =
                (first + panel).min(last) * self.terms.len() + terms.start - self.terms.start;
            &self.room[start..][..terms.len()]
        })
    }
}

fn share<T>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) + Sync,
) {
    if threads > 1 { parallel::for_each(items, work) } else { items.for_each(work) }
}
