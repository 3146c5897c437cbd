//! One pass over a tile's codes, which leaves each row with its candidates.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    codes::Line,
    dots::{BAND, FineStrip, PackedRows, Sums},
    judge::{Judge, Probe},
    walk::Walk,
};
use crate::{
    backend::{
        cpu::lanes::prefetch,
        host::{Block, Codes},
    },
    memory::split,
    plan::search::tiles::PANEL,
};

pub(super) struct Scan<'a> {
    pub walk: &'a Walk<'a>,
    pub rows: &'a PackedRows,
    pub probes: &'a mut [Probe],
    /// Since the rows were last asked whether to give up.
    pub strips: usize,
}

/// A block's planes, from some panel on.
struct Planes<'a> {
    coarse: &'a [Line],
    remainders: &'a [Line],
    bounds: &'a [Line],
    /// The lines of a panel in each plane of codes, and in the bounds.
    quads: usize,
    bounds_lines: usize,
}

impl Scan<'_> {
    #[inline(always)]
    pub fn run<S: Simd>(&mut self, simd: S, codes: &Codes, atoms: Range<usize>, is_coarse: bool) {
        let lines = Codes::panel_words(self.walk.source.format).map(|words| words / PANEL);
        for block @ Block { panels, planes } in &codes.blocks {
            let atoms = block.share_of(&atoms);
            if atoms.is_empty() {
                continue;
            }
            let [coarse, remainders, bounds] = [0, 1, 2].map(|plane| {
                let all: &[Line] = bytemuck::cast_slice(planes[plane].words());
                &all[(atoms.start / PANEL - panels.start) * lines[plane]..]
            });
            let planes =
                Planes { coarse, remainders, bounds, quads: lines[0], bounds_lines: lines[2] };
            match is_coarse {
                true => self.coarsely(simd, &planes, atoms),
                false => self.finely(simd, &planes, atoms),
            }
        }
    }

    /// A panel at a time, straight from memory.
    #[inline(always)]
    fn coarsely<S: Simd>(&mut self, simd: S, planes: &Planes<'_>, atoms: Range<usize>) {
        let Walk { source, dots, rank, .. } = *self.walk;
        let panels = planes
            .coarse
            .chunks_exact(planes.quads)
            .zip(planes.bounds.chunks_exact(planes.bounds_lines));
        let rows = Vec::from_iter(self.rows.tiles());
        for (atoms, (codes, bounds)) in split(atoms, PANEL).zip(panels) {
            if self.gives_up(atoms.start) {
                return;
            }
            let judge = Judge::new(simd, source, bounds, true, atoms);
            if judge.allowed != 0 {
                for (row, probe) in rows.iter().zip(&mut *self.probes) {
                    judge.judge_one(&dots.coarse(simd, row, codes), probe, rank);
                }
            }
        }
    }

    /// A tile of rows and a strip of panels at a time.
    #[inline(always)]
    fn finely<S: Simd>(&mut self, simd: S, planes: &Planes<'_>, atoms: Range<usize>) {
        let (&Walk { source, dots, rank, .. }, shape) = (self.walk, self.rows.shape);
        let (mut strip, strip_lines) =
            (FineStrip::new(shape, planes.quads), shape.panels * planes.quads);
        let mut sums = vec![[Line::default(); BAND]; shape.panels];
        let mut judges = Vec::with_capacity(shape.panels);
        let mut bounds = planes.bounds.chunks_exact(planes.bounds_lines);
        let lines_per_tile = strip_lines.div_ceil(self.rows.tiles().len());
        for (index, atoms) in split(atoms, shape.panels * PANEL).enumerate() {
            if self.gives_up(atoms.start) {
                return;
            }
            judges.clear();
            for (atoms, bounds) in split(atoms, PANEL).zip(&mut bounds) {
                judges.push(Judge::new(simd, source, bounds, false, atoms));
            }
            if judges.iter().all(|judge| judge.allowed == 0) {
                continue;
            }
            let [coarse, remainders] =
                [planes.coarse, planes.remainders].map(|all| &all[index * strip_lines..]);
            strip.unpack(simd, coarse, remainders);
            let (mut tiles, mut ahead) = (self.rows.tiles(), strip_lines);
            for probes in self.probes.chunks_mut(BAND) {
                let mut first = 0;
                while first < probes.len()
                    && let Some(tile) = tiles.next()
                {
                    // Each tile fetches a little of the next strip, so that unpacking never stalls.
                    for line in ahead..ahead + lines_per_tile {
                        prefetch(coarse.as_ptr().wrapping_add(line));
                        prefetch(remainders.as_ptr().wrapping_add(line));
                    }
                    ahead += lines_per_tile;
                    dots.fine(simd, tile, &strip, Sums { panels: &mut sums, first });
                    first += shape.rows;
                }
                for (judge, sums) in judges.iter().zip(&sums) {
                    judge.judge(sums, probes, rank);
                }
            }
        }
    }

    /// Abandons all rows once most are, since the screen would cost more than it saves the others.
    #[inline(always)]
    fn gives_up(&mut self, atom: usize) -> bool {
        if self.strips == 0 {
            let abandoned = self.probes.iter().filter(|it| it.candidates.abandoned_at.is_some());
            if 2 * abandoned.count() > self.probes.len() {
                self.probes
                    .iter_mut()
                    .for_each(|it| _ = it.candidates.abandoned_at.get_or_insert(atom));
                return true;
            }
        }
        self.strips = (self.strips + 1) % 16;
        false
    }
}
