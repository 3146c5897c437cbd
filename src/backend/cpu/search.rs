//! Shares a batch among threads, and each tile between the screen and the plain kernel.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    parallel,
    product::{self, Row},
    screen::{self, Dots, Screen, ScreenCache},
    source::Source,
};
use crate::{
    Result,
    backend::{
        Search,
        host::{self, Reading},
    },
    memory::split,
    search::{Rank, Selector},
};

/// Returns how many scores it had no need to compute.
pub(super) fn search(
    level: Level,
    dots: Dots,
    cache: &ScreenCache,
    op: &Search<'_>,
) -> Result<u64> {
    let (atoms, tiling) = (op.atoms, op.tiling);
    let reading = Reading::lock(atoms.arrays().chain([&op.rows.array]));
    let (rows, source) = (reading.matrix(&op.rows)?, Source::new(&reading, atoms)?);
    let screen = screen::for_search(level, cache, op, &source)?;
    let walk = Walk {
        level,
        dots,
        source: &source,
        screen: screen.as_deref(),
        rank: op.rank,
        top: op.top(),
    };

    let screened = AtomicU64::new(0);
    let blocks: Vec<_> = split(0..op.rows.rows(), tiling.rows).collect();
    let mut tasks = parallel::map(0..blocks.len() * tiling.splits, |task| {
        let new_row =
            |row| Row { values: rows.get(row), best: Selector::reserved(walk.rank, walk.top) };
        let mut block: Vec<_> = blocks[task / tiling.splits].clone().map(new_row).collect();
        for tile in tiling.walk(source.count).skip(task % tiling.splits).step_by(tiling.splits) {
            let ruled_out = walk.tile(&mut block, tile);
            screened.fetch_add(ruled_out, Ordering::Relaxed);
        }
        block
    });

    let shortlists = parallel::map(tasks.chunks_mut(tiling.splits), |splits| {
        let mut block = std::mem::take(&mut splits[0]);
        for other in &splits[1..] {
            block.iter_mut().zip(other).for_each(|(row, other)| row.best.absorb(&other.best));
        }
        block.into_iter().map(|row| row.best.finish()).collect::<Vec<_>>()
    });
    host::write_results(&op.results, shortlists.into_iter().flatten())?;
    Ok(screened.into_inner())
}

/// What every tile of a search has in common.
pub(super) struct Walk<'a> {
    pub level: Level,
    pub dots: Dots,
    pub source: &'a Source<'a>,
    screen: Option<&'a Screen>,
    pub rank: Rank,
    pub top: usize,
}

impl Walk<'_> {
    /// Offers a tile's atoms to its rows, and returns how many scores it had no need to compute.
    fn tile(&self, rows: &mut [Row<'_>], atoms: Range<usize>) -> u64 {
        let mut rest = match self.screen {
            Some(screen) => screen.search(self, rows, atoms.clone()),
            None => {
                screen::Rest { rows: rows.iter_mut().collect(), from: atoms.start, ruled_out: 0 }
            }
        };
        dispatch!(self.level, simd => self.plainly(simd, &mut rest.rows, rest.from..atoms.end));
        rest.ruled_out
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
