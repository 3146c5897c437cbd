//! Screens a tile, then rescores what is left.

use std::ops::Range;

use fearless_simd::{dispatch, f32x16, prelude::*};

use super::{
    candidates::Candidates,
    dots::{MAX_ROW_CODE, PackedRows},
    judge::Probe,
    quantise::{UNIT, centred, distance_rounding, largest_in_range, padded, quantise},
    scan::Scan,
    walk::Walk,
};
use crate::{
    backend::{
        cpu::{
            lanes::Squares,
            product::{self, Row},
            source::Panel,
        },
        host::Codes,
    },
    plan::search::{
        Metric, screen,
        tiles::{PANEL, max_candidates},
    },
    results::{Rank, Statistics},
};

/// Up to this many rows read only the coarse plane, one after another.
pub(super) const FEW_ROWS: usize = 3;

/// What the screen leaves to the plain kernel: these rows, from this atom on.
pub(crate) struct Rest<'r, 'a> {
    pub rows: Vec<&'r mut Row<'a>>,
    pub from: usize,
    /// The scores that it ruled out, and those that it computed.
    pub statistics: Statistics,
}

impl Codes {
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
        let mut panel = walk.source.panel();
        for (row, Probe { candidates, .. }) in rows.iter_mut().zip(probes) {
            let abandoned = candidates.abandoned_at.is_some();
            let end = if abandoned { from } else { atoms.end };
            let rescored = dispatch!(walk.level, simd => {
                let survivors = candidates.finish(end);
                rescore(simd, walk, row, &survivors, &mut panel);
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

    /// Finds each row's candidates.
    #[inline(always)]
    fn probe<S: Simd>(
        &self,
        simd: S,
        walk: &Walk<'_>,
        rows: &[Row<'_>],
        atoms: Range<usize>,
    ) -> Vec<Probe> {
        let (format, dots, few) = (walk.source.format, walk.dots, rows.len() <= FEW_ROWS);
        let quads = format.width.div_ceil(4);
        let mut packed = match few {
            true => PackedRows::coarse(dots.multiplies_bytes(), quads),
            false => PackedRows::fine(dots.shape::<S>(), quads),
        };
        packed.reserve(rows.len());
        let (mut codes, mut probes) = (vec![0.0; 4 * quads], Vec::with_capacity(rows.len()));
        let mut room = vec![0.0; self.centre.len()];
        for row in rows {
            let probe = self.quantise_row(simd, walk, row, atoms.start, [&mut room, &mut codes]);
            probes.push(Probe { excess: packed.push(&codes), ..probe });
        }

        Scan { walk, rows: &packed, probes: &mut probes, strips: 0 }.run(simd, self, atoms, few);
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
        [room, codes]: [&mut [f32]; 2],
    ) -> Probe {
        let (format, mut floor) = (walk.source.format, row.best.floor());
        let values = centred(row.values, &self.centre, room);
        let Some(largest) = largest_in_range(values) else {
            let mut candidates =
                Candidates::new(walk.rank, walk.top, [f32::INFINITY, 0.0], first_atom);
            candidates.abandoned_at = Some(first_atom);
            return Probe { scale: 0.0, norm: 0.0, error: 0.0, excess: 0, shift: 0.0, candidates };
        };
        let squares = Squares::of(simd, values);
        let (norm, mut shift, mut margin) = (squares.sqrt(), 0.0, 0.0);
        if format.metric == Metric::Distance {
            let slack = distance_rounding(format.width) * squares;
            (shift, margin) = ((squares / 2.0 - slack) as f32, (2.0 * slack) as f32);
            floor = 0.5 * floor + shift;
        }
        if walk.source.has_thresholds() {
            // An atom with a high score may still miss its threshold, so none vouches for a floor.
            margin = f32::INFINITY;
        }
        let candidates = Candidates::new(walk.rank, walk.top, [floor, margin], first_atom);

        // Rounding lengthens the codes by at most half the root of their number.
        let longest = 0.999 * f64::from(i32::MAX) / self.longest;
        let longest = longest - 0.5 * (values.len() as f64).sqrt();
        let scale = (largest / MAX_ROW_CODE).max((norm / longest) as f32);
        let error = quantise(simd, values, norm, scale, codes);
        let clamping = f64::from(screen::clamping(format)) * (values.len() + 16) as f64 * UNIT;
        let (norm, error) = (padded(norm + error), padded(error + clamping * norm));
        Probe { scale, norm, error, excess: 0, shift, candidates }
    }
}

/// Offers a row the exact scores of `atoms`.
#[inline(always)]
fn rescore<S: Simd>(simd: S, walk: &Walk<'_>, row: &mut Row<'_>, atoms: &[u32], panel: &mut Panel) {
    let source = walk.source;
    for atoms in atoms.chunks(PANEL) {
        let atom = |lane: usize| atoms[lane.min(atoms.len() - 1)] as usize;
        source.pack(simd, atom, panel);
        let [sums] =
            product::sums(simd, source.format.metric, row.values.as_chunks().0, &panel.columns);
        let bias = f32x16::load_array(simd, std::array::from_fn(|lane| source.bias(atom(lane))));
        for (&atom, score) in atoms.iter().zip(source.scores(sums, bias).to_array()) {
            let merit = if walk.rank == Rank::Magnitude { score.abs() } else { score };
            if source.threshold(atom as usize).is_none_or(|threshold| merit > threshold) {
                row.best.offer(atom, score);
            }
        }
    }
}
