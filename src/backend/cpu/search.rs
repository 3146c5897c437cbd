//! Shares a batch among threads, and each tile between the screen and the plain kernel.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};
use parking_lot::Mutex;

use super::{
    parallel,
    product::{self, Row},
    screen::{self, Dots, ScreenCache, Walk},
    source::Source,
};
use crate::{
    Result,
    backend::{
        Search,
        host::{self, Codes, Reading},
    },
    memory::split,
    results::{Rank, Selector, Statistics},
};

/// Returns what the screen did.
pub(super) fn search(
    level: Level,
    dots: Dots,
    cache: &ScreenCache,
    op: &Search<'_>,
) -> Result<Statistics> {
    let (atoms, tiling, threshold) = (op.atoms, op.tiling, op.atoms.threshold);
    let reading = Reading::lock(atoms.arrays().chain([&op.rows.array]));
    let (rows, source) = (reading.matrix(&op.rows)?, Source::new(&reading, atoms)?);
    let screen = screen::for_search(level, cache, op, &source)?;
    let walk = Walk {
        level,
        dots,
        source: &source,
        rank: if op.rank == Rank::Distance { Rank::Value } else { op.rank },
        top: op.top(),
    };

    let statistics = Mutex::new(Statistics::default());
    let blocks: Vec<_> = split(0..op.rows.rows(), tiling.rows).collect();
    let mut tasks = parallel::map(0..blocks.len() * tiling.splits, |task| {
        let new_row = |row| Row {
            values: rows.get(row),
            best: Selector::reserved(walk.rank, walk.top, threshold),
            is_certified: screen.is_some(),
        };
        let mut block: Vec<_> = blocks[task / tiling.splits].clone().map(new_row).collect();
        for tile in tiling.walk(source.count).skip(task % tiling.splits).step_by(tiling.splits) {
            let screened = walk.tile(screen.as_deref(), &mut block, tile);
            *statistics.lock() += screened;
        }
        block
    });

    let shortlists = parallel::map(tasks.chunks_mut(tiling.splits), |splits| {
        let mut block = std::mem::take(&mut splits[0]);
        for other in &splits[1..] {
            for (row, other) in block.iter_mut().zip(other) {
                row.best.absorb(&other.best);
                row.is_certified &= other.is_certified;
            }
        }
        statistics.lock().certified_rows +=
            block.iter().filter(|row| row.is_certified).count() as u64;
        block.into_iter().map(|row| row.best.finish()).collect::<Vec<_>>()
    });
    let reported = shortlists.into_iter().flatten().map(|mut shortlist| {
        for (atom, score) in &mut shortlist {
            *atom = source.number(*atom as usize) as u32;
            *score = if op.rank == Rank::Distance { score.abs() } else { *score };
        }
        shortlist
    });
    host::write_results(&op.results, reported)?;
    Ok(statistics.into_inner())
}

impl Walk<'_> {
    /// Offers a tile's atoms to its rows, and returns what the screen did.
    fn tile(
        &self,
        screen: Option<&Codes>,
        rows: &mut [Row<'_>],
        atoms: Range<usize>,
    ) -> Statistics {
        let mut rest = match screen {
            Some(screen) => screen.search(self, rows, atoms.clone()),
            None => screen::Rest {
                rows: rows.iter_mut().collect(),
                from: atoms.start,
                statistics: Statistics::default(),
            },
        };
        dispatch!(self.level, simd => self.plainly(simd, &mut rest.rows, rest.from..atoms.end));
        rest.statistics
    }

    #[inline(always)]
    fn plainly<S: Simd>(&self, simd: S, rows: &mut [&mut Row<'_>], atoms: Range<usize>) {
        let Self { source, rank, .. } = *self;
        // As many rows of 16 sums as leave registers for the operands.
        match (rows.len(), S::f32s::LEN) {
            (0, _) => {}
            (1, _) => product::search::<S, 1>(simd, source, rank, rows, atoms),
            (_, 16) => product::search::<S, 12>(simd, source, rank, rows, atoms),
            (_, 4) if !cfg!(target_arch = "aarch64") => {
                product::search::<S, 3>(simd, source, rank, rows, atoms)
            }
            _ => product::search::<S, 6>(simd, source, rank, rows, atoms),
        }
    }
}
