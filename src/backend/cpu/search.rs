//! Shares a batch among threads, and each tile between the screen and the plain kernel.

use std::{ops::Range, sync::atomic::Ordering};

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    parallel,
    product::{self, Row},
    screen::{self, Screen},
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

pub(super) fn search(level: Level, op: &Search<'_>) -> Result<()> {
    let (atoms, tiling) = (op.atoms, op.tiling);
    let optional = atoms.bias.iter().chain(&atoms.mask);
    let reading = Reading::lock([&op.rows, &atoms.values].into_iter().chain(optional));
    let (rows, source) = (reading.rows(&op.rows, atoms.width)?, Source::new(&reading, atoms)?);
    let screen = screen::for_search(level, op, &source)?;
    let walk = Walk { source: &source, screen: screen.as_deref(), rank: op.rank, top: op.top() };

    let screened = op.screened;

    let blocks: Vec<_> = split(0..op.row_count(), tiling.rows).collect();
    let mut tasks = parallel::map(0..blocks.len() * tiling.splits, |task| {
        let new_row =
            |row| Row { values: rows.get(row), best: Selector::reserved(walk.rank, walk.top) };
        let mut block: Vec<_> = blocks[task / tiling.splits].clone().map(new_row).collect();
        for tile in tiling.walk(source.count).skip(task % tiling.splits).step_by(tiling.splits) {
            let ruled_out = dispatch!(level, simd => walk.tile(simd, &mut block, tile));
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
    host::write_results(&op.results, shortlists.into_iter().flatten())
}

/// What every tile of a search has in common.
pub(super) struct Walk<'a> {
    pub source: &'a Source<'a>,
    screen: Option<&'a Screen>,
    pub rank: Rank,
    pub top: usize,
}

impl Walk<'_> {
    /// Offers a tile's atoms to its rows, and returns how many scores it had no need to compute.
    #[inline(always)]
    fn tile<S: Simd>(&self, simd: S, rows: &mut [Row<'_>], atoms: Range<usize>) -> u64 {
        // As many rows of 16 sums as leave registers for the operands: in the plain kernel, and in
        // the screen, which has twice the operands.
        match S::f32s::LEN {
            16 => self.tile_by::<S, 12, 8>(simd, rows, atoms),
            4 if !cfg!(target_arch = "aarch64") => self.tile_by::<S, 3, 2>(simd, rows, atoms),
            _ => self.tile_by::<S, 6, 4>(simd, rows, atoms),
        }
    }

    #[inline(always)]
    fn tile_by<S: Simd, const R: usize, const SCREENED: usize>(
        &self,
        simd: S,
        rows: &mut [Row<'_>],
        atoms: Range<usize>,
    ) -> u64 {
        let mut rest = match self.screen {
            Some(screen) => screen.search::<S, SCREENED>(simd, self, rows, atoms.clone()),
            None => {
                screen::Rest { rows: rows.iter_mut().collect(), from: atoms.start, ruled_out: 0 }
            }
        };
        let atoms = rest.from..atoms.end;
        match rest.rows.len() {
            0 => {}
            1 => product::search::<S, 1>(simd, self.source, self.rank, &mut rest.rows, atoms),
            _ => product::search::<S, R>(simd, self.source, self.rank, &mut rest.rows, atoms),
        }
        rest.ruled_out
    }
}
