//! Screens a tile, then rescores what is left.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::{
    candidates::Candidates,
    codes::{Line, Screen},
    dots::{BAND, FineStrip, MAX_ROW_CODE, PackedRows, Sums},
    judge::{Judge, Probe},
    quantise::{largest_in_range, padded, quantise},
};
use crate::{
    backend::cpu::{
        lanes::{Squares, prefetch},
        product::{self, Row},
        search::Walk,
        source::{Column, Source},
    },
    memory::split,
    search::{
        Statistics,
        tiles::{PANEL, max_candidates},
    },
};

/// Up to this many rows read only the coarse plane, one after another.
const FEW_ROWS: usize = 3;

/// What the screen leaves to the plain kernel: these rows, from this atom on.
pub(crate) struct Rest<'r, 'a> {
    pub rows: Vec<&'r mut Row<'a>>,
    pub from: usize,
    /// The scores that it ruled out, and those that it computed.
    pub statistics: Statistics,
}

impl Screen {
    pub(in crate::backend::cpu) fn search<'r, 'a>(
        &self,
        walk: &Walk<'_>,
        rows: &'r mut [Row<'a>],
        atoms: Range<usize>,
    ) -> Rest<'r, 'a> {
        let probes = dispatch!(walk.level, simd => self.probe(simd, walk, rows, atoms.clone()));

        let abandoned = probes.iter().filter_map(|probe| probe.candidates.abandoned_at);
        let mut from = abandoned.fold(atoms.end, usize::min);
        // Rescoring a full list costs more than scoring several times as many atoms plainly.
        if from - atoms.start < 8 * max_candidates(walk.top) {
            from = atoms.start;
        }
        let mut rest = Rest { rows: Vec::new(), from, statistics: Statistics::default() };
        let mut panel = vec![Column::default(); walk.source.width];
        for (row, Probe { candidates, .. }) in rows.iter_mut().zip(probes) {
            let abandoned = candidates.abandoned_at.is_some();
            let end = if abandoned { from } else { atoms.end };
            let rescored = dispatch!(walk.level, simd => {
                let survivors = candidates.finish(end);
                rescore(simd, walk.source, row, &survivors, &mut panel);
                survivors.len()
            });
            rest.statistics.screened_scores += (end - atoms.start - rescored) as u64;
            rest.statistics.rescored_atoms += rescored as u64;
            if abandoned {
                row.is_certified = false;
                rest.rows.push(row);
            }
        }
        rest
    }

    /// Finds each row's candidates, a tile of rows and a strip of panels at a time.
    #[inline(always)]
    fn probe<S: Simd>(
        &self,
        simd: S,
        walk: &Walk<'_>,
        rows: &[Row<'_>],
        atoms: Range<usize>,
    ) -> Vec<Probe> {
        let (dots, quads, few) = (walk.dots, self.quads, rows.len() <= FEW_ROWS);
        let mut packed = match few {
            true => PackedRows::coarse(dots.multiplies_bytes(), quads),
            false => PackedRows::fine(dots.shape::<S>(), quads),
        };
        packed.reserve(rows.len());
        let (mut codes, mut probes) = (vec![0.0; 4 * quads], Vec::with_capacity(rows.len()));
        for row in rows {
            let probe = self.quantise_row(simd, walk, row, atoms.start, &mut codes);
            probes.push(Probe { excess: packed.push(&codes), ..probe });
        }

        let shape = packed.shape;
        let mut strip = FineStrip::new(shape, if few { 0 } else { quads });
        let mut sums = vec![[Line::default(); BAND]; shape.panels];
        let mut judges = Vec::with_capacity(shape.panels);
        let lines_per_tile = (shape.panels * quads).div_ceil(packed.tiles().len());
        for (index, atoms) in split(atoms, shape.panels * PANEL).enumerate() {
            if index.is_multiple_of(16) && give_up_together(&mut probes, atoms.start) {
                break;
            }
            judges.clear();
            for atoms in split(atoms.clone(), PANEL) {
                let bias = walk.source.panel_bias(simd, atoms.clone());
                judges.push(Judge::new(
                    simd,
                    &self.panels[atoms.start / PANEL],
                    few,
                    bias,
                    atoms.start,
                ));
            }
            if judges.iter().all(|judge| judge.allowed == 0) {
                continue;
            }
            let first = atoms.start / PANEL * quads;
            let (coarse, remainders) = (&self.coarse[first..], &self.remainders[first..]);
            if !few {
                strip.unpack(simd, coarse, remainders);
            }
            let (mut tiles, mut ahead) = (packed.tiles(), shape.panels * quads);
            for probes in probes.chunks_mut(BAND) {
                let mut first = 0;
                while first < probes.len()
                    && let Some(tile) = tiles.next()
                {
                    if few {
                        sums[0][first] = dots.coarse(simd, tile, &coarse[..quads]);
                    } else {
                        // Each tile fetches a little of the next strip, so that unpacking never stalls.
                        for line in ahead..ahead + lines_per_tile {
                            prefetch(coarse.as_ptr().wrapping_add(line));
                            prefetch(remainders.as_ptr().wrapping_add(line));
                        }
                        ahead += lines_per_tile;
                        dots.fine(simd, tile, &strip, Sums { panels: &mut sums, first });
                    }
                    first += shape.rows;
                }
                for (judge, sums) in judges.iter().zip(&sums) {
                    judge.judge(sums, probes, walk.rank);
                }
            }
        }
        probes
    }

    /// Writes a row's codes, as fine as they can be without overflowing a 32-bit dot product.
    #[inline(always)]
    fn quantise_row<S: Simd>(
        &self,
        simd: S,
        walk: &Walk<'_>,
        row: &Row<'_>,
        first_atom: usize,
        codes: &mut [f32],
    ) -> Probe {
        let mut candidates = Candidates::new(walk.rank, walk.top, row.best.floor(), first_atom);
        let Some(largest) = largest_in_range(row.values) else {
            (candidates.abandoned_at, candidates.floor) = (Some(first_atom), f32::INFINITY);
            return Probe { scale: 0.0, norm: 0.0, error: 0.0, excess: 0, candidates };
        };
        let norm = Squares::of(simd, row.values).sqrt();
        // Rounding lengthens the codes by at most half the root of their number.
        let longest = 0.999 * f64::from(i32::MAX) / self.longest_codes;
        let longest = longest - 0.5 * (row.values.len() as f64).sqrt();
        let scale = (largest / MAX_ROW_CODE).max((norm / longest) as f32);
        let error = quantise(simd, row.values, norm, scale, codes);
        Probe { scale, norm: padded(norm + error), error: padded(error), excess: 0, candidates }
    }
}

/// Abandons all rows once most are, since the screen would cost more than it saves the others.
fn give_up_together(probes: &mut [Probe], atom: usize) -> bool {
    let abandoned = probes.iter().filter(|probe| probe.candidates.abandoned_at.is_some()).count();
    let hopeless = 2 * abandoned > probes.len();
    if hopeless {
        probes.iter_mut().for_each(|probe| _ = probe.candidates.abandoned_at.get_or_insert(atom));
    }
    hopeless
}

/// Offers a row the exact scores of `atoms`.
#[inline(always)]
fn rescore<S: Simd>(
    simd: S,
    source: &Source<'_>,
    row: &mut Row<'_>,
    atoms: &[u32],
    panel: &mut [Column],
) {
    for atoms in atoms.chunks(PANEL) {
        source.pack(simd, |lane| atoms[lane.min(atoms.len() - 1)] as usize, panel);
        let [dots] = product::dots::<S, 1>(simd, row.values.as_chunks().0, panel);
        for (&atom, dot) in atoms.iter().zip(dots.to_array()) {
            row.best.offer(atom, dot + source.bias(atom as usize));
        }
    }
}
