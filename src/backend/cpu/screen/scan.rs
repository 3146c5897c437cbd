//! One pass over a tile's codes, which leaves each row with its candidates.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    codes::Line,
    dots::{BAND, PackedRows, Resolution, Strip, Sums},
    judge::Judge,
    probe::Probe,
    walk::Walk,
};
use crate::{
    backend::{
        cpu::{lanes::prefetch, order::scattered},
        host::{Block, Codes},
    },
    memory::split,
    plan::search::tiles::PANEL,
};

pub(super) struct Scan<'a> {
    walk: &'a Walk<'a>,
    rows: &'a PackedRows,
    probes: &'a mut [Probe],
    /// The atoms that have been scanned, and how many will have been when the rows are next asked
    /// whether to give up.
    scanned: usize,
    ask_at: usize,
    /// A number of atoms, and the most that the mean list may hold once those have been scanned.
    review: Option<(usize, usize)>,
}

/// A block's planes.
struct Planes<'a> {
    first_panel: usize,
    /// The coarse codes, the remainders and the bounds, and the lines of a panel in each.
    all: [&'a [Line]; 3],
    lines: [usize; 3],
}

impl<'a> Planes<'a> {
    /// Each plane's lines for some atoms.
    #[inline(always)]
    fn of(&self, atoms: &Range<usize>) -> [&'a [Line]; 3] {
        let [start, end] =
            [atoms.start / PANEL, atoms.end.div_ceil(PANEL)].map(|panel| panel - self.first_panel);
        [0, 1, 2].map(|at| &self.all[at][start * self.lines[at]..end * self.lines[at]])
    }
}

impl<'a> Scan<'a> {
    /// It gives up after an eighth of the `atoms` if the mean list is then longer than `affordable`.
    pub fn new(
        walk: &'a Walk<'a>,
        rows: &'a PackedRows,
        probes: &'a mut [Probe],
        affordable: Option<usize>,
        atoms: &Range<usize>,
    ) -> Self {
        let review = affordable.map(|len| (atoms.len() / 8, len));
        Self { walk, rows, probes, scanned: 0, ask_at: 0, review }
    }

    #[inline(always)]
    pub fn run<S: Simd>(&mut self, simd: S, codes: &Codes, atoms: Range<usize>, how: Resolution) {
        let format = self.walk.source.format;
        let lines = codes.own_panel_words(format).map(|words| words / PANEL);
        for block @ Block { panels, planes } in &codes.blocks {
            let all = planes.each_ref().map(|plane| bytemuck::cast_slice(plane.words()));
            let (planes, atoms) =
                (Planes { first_panel: panels.start, all, lines }, block.share_of(&atoms));
            let step = self.rows.shape.panels * PANEL;
            let parts = scattered(atoms, step, format.width, self.probes.len());
            match how {
                Resolution::Coarse => self.by_panels(simd, &planes, parts),
                _ => self.by_strips(simd, &planes, parts, how == Resolution::Fine),
            }
        }
    }

    /// A panel at a time, straight from memory.
    #[inline(always)]
    fn by_panels<S: Simd>(
        &mut self,
        simd: S,
        planes: &Planes<'_>,
        panels: impl Iterator<Item = Range<usize>>,
    ) {
        let Walk { source, dots, rank, .. } = *self.walk;
        let rows = Vec::from_iter(self.rows.tiles());
        for atoms in panels {
            if self.gives_up(simd, atoms.len()) {
                return;
            }
            let [codes, _, bounds] = planes.of(&atoms);
            let judge = Judge::new(simd, source, bounds, true, atoms);
            if !judge.barred.all_true() {
                for (row, probe) in rows.iter().zip(&mut *self.probes) {
                    judge.judge_one(&dots.coarse(simd, row, codes), probe, rank);
                }
            }
        }
    }

    /// A tile of rows and a strip of panels at a time.
    #[inline(always)]
    fn by_strips<S: Simd>(
        &mut self,
        simd: S,
        planes: &Planes<'_>,
        strips: impl Iterator<Item = Range<usize>>,
        is_fine: bool,
    ) {
        let (&Walk { source, dots, rank, .. }, shape) = (self.walk, self.rows.shape);
        let (mut strip, mut strips) = (Strip::new(shape, planes.lines[0]), strips.peekable());
        let mut sums = vec![[Line::default(); BAND]; shape.panels];
        let mut judges = Vec::with_capacity(shape.panels);
        let lines_per_tile = (shape.panels * planes.lines[0]).div_ceil(self.rows.tiles().len());
        while let Some(atoms) = strips.next() {
            if self.gives_up(simd, atoms.len()) {
                return;
            }
            let ([coarse, remainders, bounds], [next_coarse, next_remainders, next_bounds]) =
                (planes.of(&atoms), planes.of(strips.peek().unwrap_or(&atoms)));
            next_bounds.iter().for_each(|line| prefetch(line));
            judges.clear();
            for (atoms, bounds) in split(atoms, PANEL).zip(bounds.chunks_exact(planes.lines[2])) {
                judges.push(Judge::new(simd, source, bounds, !is_fine, atoms));
            }
            if judges.iter().all(|judge| judge.barred.all_true()) {
                continue;
            }
            strip.unpack(simd, coarse, remainders);
            let (mut tiles, mut ahead) =
                (self.rows.tiles(), next_coarse.iter().zip(next_remainders));
            for probes in self.probes.chunks_mut(BAND) {
                let mut first = 0;
                while first < probes.len()
                    && let Some(tile) = tiles.next()
                {
                    // Each tile fetches a little of the next strip, so that unpacking never stalls.
                    for (coarse, remainders) in ahead.by_ref().take(lines_per_tile) {
                        prefetch(coarse);
                        if is_fine {
                            prefetch(remainders);
                        }
                    }
                    dots.tile(simd, tile, &strip, Sums { panels: &mut sums, first });
                    first += shape.rows;
                }
                for (judge, sums) in judges.iter().zip(&sums) {
                    judge.judge(sums, probes, rank);
                }
            }
        }
    }

    /// Abandons all rows once most are, or once their lists are too long, since going on would cost more
    /// than it saves. It is asked before each so many atoms.
    #[inline(always)]
    fn gives_up<S: Simd>(&mut self, simd: S, atoms: usize) -> bool {
        self.scanned += atoms;
        if self.scanned < self.ask_at {
            return false;
        }
        let lists = self.probes.iter_mut().map(|probe| &mut probe.candidates);
        let review = self.review.take_if(|(at, _)| self.scanned > *at);
        let (rows, mut abandoned, mut listed) = (lists.len(), 0, 0);
        for list in lists {
            abandoned += usize::from(list.is_abandoned);
            listed += if review.is_some() { list.pruned_len(simd) } else { 0 };
        }
        if 2 * abandoned > rows || review.is_some_and(|(_, most)| listed / rows > most) {
            self.probes.iter_mut().for_each(|probe| probe.candidates.abandon());
            return true;
        }
        self.ask_at = self.scanned + 16 * PANEL;
        false
    }
}
