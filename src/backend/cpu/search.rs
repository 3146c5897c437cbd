//! Shares a batch among threads, and each tile between the screen and the plain kernel.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    assignment::{Centroids, Room},
    parallel,
    product::{self, Row},
    screen::{Dots, ScreenCache, Walk},
    single,
    source::Source,
};
use crate::{
    Result,
    backend::{
        Search,
        host::{Codes, Found, Reading, Rows, Slots},
    },
    memory::split,
    plan::search::{
        Metric,
        tiles::{PANEL, Tiling},
    },
    results::{Rank, Selector, Statistics},
};

pub(super) fn search(
    level: Level,
    dots: Dots,
    cache: &ScreenCache,
    op: &Search<'_>,
) -> Result<Found> {
    let reading =
        Reading::lock(op.atoms.arrays().chain(&op.atoms.own_mask).chain([&op.rows.array]));
    let (rows, source) = (reading.matrix(&op.rows)?, Source::new(&reading, op.atoms)?);
    let centroids = Centroids::suit(op).then(|| {
        let first = std::array::from_fn(|row| rows.get(row));
        dispatch!(level, simd => Centroids::for_rows(simd, &source, first))
    });
    let centroids = centroids.flatten();
    let codes = if centroids.is_some() { None } else { cache.for_search(level, op, &source)? };
    let walk = Walk {
        level,
        dots,
        source: &source,
        rank: if op.rank == Rank::Distance { Rank::Value } else { op.rank },
        top: op.top(),
        has_threshold: op.atoms.has_threshold(),
        insists: op.tiling.is_requested,
    };
    let (tiling, threshold, codes) = (op.tiling, op.atoms.threshold, codes.as_deref());
    let batch = Batch { rows, walk, codes, tiling, threshold };

    let mut found = Found::new(&op.results)?;
    let blocks = split(0..op.rows.rows(), op.tiling.rows).zip(found.blocks(op.tiling.rows));
    let statistics = parallel::map(blocks, |(block, mut slots)| {
        let mut statistics = Statistics::default();
        let open = match &centroids {
            Some(centroids) => dispatch!(level, simd => {
                batch.assign(simd, centroids, block, &mut slots, &mut statistics)
            }),
            None => block.collect(),
        };
        statistics += batch.fill(&open, &mut slots);
        statistics
    });
    found.statistics = statistics.into_iter().sum();
    Ok(found)
}

struct Batch<'a> {
    rows: Rows<'a, f32>,
    walk: Walk<'a>,
    codes: Option<&'a Codes>,
    tiling: Tiling,
    threshold: Option<f32>,
}

impl Batch<'_> {
    /// Fills the shortlists of those of a block's rows whose best atom is sure. Returns the others.
    #[inline(always)]
    fn assign<S: Simd>(
        &self,
        simd: S,
        centroids: &Centroids,
        block: Range<usize>,
        slots: &mut Slots<'_>,
        statistics: &mut Statistics,
    ) -> Vec<usize> {
        let (source, mut open) = (self.walk.source, Vec::new());
        let mut room = Room::new(source);
        for rows in split(block.clone(), PANEL) {
            let mut values = [self.rows.get(rows.start); PANEL];
            values.iter_mut().zip(rows.clone()).for_each(|(to, row)| *to = self.rows.get(row));
            let (places, scores, sure) = centroids.assign(simd, source, values, &mut room);
            for (lane, row) in rows.enumerate() {
                match sure >> lane & 1 {
                    0 => open.push(row),
                    _ => slots.set(row, [(source.number(places[lane] as _) as _, scores[lane])]),
                }
            }
        }
        let sure = (block.len() - open.len()) as u64;
        (statistics.certified_rows, statistics.rescored_atoms) = (sure, sure);
        statistics.screened_scores = sure * (source.count as u64 - 1);
        open
    }

    /// Fills the shortlists of some rows of a block, and returns what the screen did.
    fn fill(&self, open: &[usize], slots: &mut Slots<'_>) -> Statistics {
        let Self { walk, tiling, .. } = self;
        let splits = if open.is_empty() { 0 } else { tiling.splits };
        let parts = parallel::map(0..splits, |part| {
            let mut rows = Vec::from_iter(open.iter().map(|&row| Row {
                values: self.rows.get(row),
                best: Selector::reserved(walk.rank, walk.top, self.threshold),
                is_certified: self.codes.is_some(),
            }));
            let tiles = tiling.walk(walk.source.count).skip(part).step_by(splits);
            let statistics: Statistics = tiles.map(|tile| self.tile(&mut rows, tile)).sum();
            (rows, statistics)
        });
        let merged = parts.into_iter().reduce(|(mut rows, mut statistics), (others, more)| {
            for (row, other) in rows.iter_mut().zip(others) {
                row.best.absorb(&other.best);
                row.is_certified &= other.is_certified;
            }
            statistics += more;
            (rows, statistics)
        });
        let (rows, mut statistics) = merged.unwrap_or_default();
        for (&index, row) in open.iter().zip(rows) {
            statistics.certified_rows += u64::from(row.is_certified);
            let reported = row.best.finish().into_iter().map(|(place, score)| {
                let is_distance = walk.source.format.metric == Metric::Distance;
                let score = if is_distance { score.abs() } else { score };
                (walk.source.number(place as usize) as u32, score)
            });
            slots.set(index, reported);
        }
        statistics
    }

    /// Offers a tile's atoms to its rows, and returns what the screen did.
    fn tile(&self, rows: &mut [Row<'_>], atoms: Range<usize>) -> Statistics {
        let (mut rows, mut statistics) = (Vec::from_iter(rows), Statistics::default());
        if let Some(codes) = self.codes {
            statistics = codes.search(&self.walk, &mut rows, atoms.clone());
            rows.iter_mut().for_each(|row| row.is_certified = false);
        }
        dispatch!(self.walk.level, simd => self.plainly(simd, &mut rows, atoms));
        statistics
    }

    #[inline(always)]
    fn plainly<S: Simd>(&self, simd: S, rows: &mut [&mut Row<'_>], atoms: Range<usize>) {
        let Walk { source, rank, .. } = self.walk;
        // As many rows of 16 sums as leave registers for the operands.
        match (rows.len(), S::f32s::LEN) {
            (0, _) => {}
            (1, _) => single::search(simd, source, rank, rows[0], atoms),
            (_, 16) => product::search::<S, 12>(simd, source, rank, rows, atoms),
            (_, 4) if !cfg!(target_arch = "aarch64") => {
                product::search::<S, 3>(simd, source, rank, rows, atoms)
            }
            _ => product::search::<S, 6>(simd, source, rank, rows, atoms),
        }
    }
}
