//! Screens a tile, then rescores what is left.

use std::ops::Range;

use fearless_simd::{f32x16, i32x16, prelude::*};

use super::{
    candidates::Candidates,
    codes::{Bounds, FINE_BITS, Screen},
    dots::{FinePanel, MAX_ROW_CODE, RowQuad, coarse_dots, cross_term},
    quantise::{padded, quantise, tame_largest},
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
        Rank,
        tiles::{PANEL, max_candidates},
    },
};

/// Up to this many rows read only the coarse plane, one after another.
const FEW_ROWS: usize = 3;

/// What the screen leaves to the plain kernel: these rows, from this atom on.
pub(crate) struct Rest<'r, 'a> {
    pub rows: Vec<&'r mut Row<'a>>,
    pub from: usize,
    /// Scores that were never computed.
    pub ruled_out: u64,
}

/// A row as the screen sees it.
struct Probe {
    scale: f32,
    /// At least the length of the row, and of its approximation.
    norm: f32,
    /// At least the distance between those.
    error: f32,
    /// What its fine dot products come with in excess.
    cross_term: i32,
    candidates: Candidates,
}

impl Screen {
    #[inline(always)]
    pub(in crate::backend::cpu) fn search<'r, 'a, S: Simd, const R: usize>(
        &self,
        simd: S,
        walk: &Walk<'_>,
        rows: &'r mut [Row<'a>],
        atoms: Range<usize>,
    ) -> Rest<'r, 'a> {
        let probes = if rows.len() <= FEW_ROWS {
            self.probe::<S, 1>(simd, walk, rows, atoms.clone())
        } else {
            self.probe::<S, R>(simd, walk, rows, atoms.clone())
        };

        let abandoned = probes.iter().filter_map(|probe| probe.candidates.abandoned_at);
        let mut from = abandoned.fold(atoms.end, usize::min);
        // Rescoring a full list costs more than scoring several times as many atoms plainly.
        if from - atoms.start < 8 * max_candidates(walk.top) {
            from = atoms.start;
        }
        let mut rest = Rest { rows: Vec::new(), from, ruled_out: 0 };
        let mut panel = vec![Column::default(); walk.source.width];
        for (row, Probe { candidates, .. }) in rows.iter_mut().zip(probes) {
            let abandoned = candidates.abandoned_at.is_some();
            let end = if abandoned { from } else { atoms.end };
            let survivors = candidates.finish(end);
            rescore(simd, walk.source, row, &survivors, &mut panel);
            rest.ruled_out += (end - atoms.start - survivors.len()) as u64;
            if abandoned {
                rest.rows.push(row);
            }
        }
        rest
    }

    /// Finds each row's candidates, `R` rows at a time; by the coarse codes if `R` is 1.
    #[inline(always)]
    fn probe<S: Simd, const R: usize>(
        &self,
        simd: S,
        walk: &Walk<'_>,
        rows: &[Row<'_>],
        atoms: Range<usize>,
    ) -> Vec<Probe> {
        let mut packed = vec![[RowQuad::default(); R]; rows.len().div_ceil(R) * self.quads];
        let (mut codes, mut probes) = (vec![0.0; 4 * self.quads], Vec::with_capacity(rows.len()));
        for (index, row) in rows.iter().enumerate() {
            let mut probe = self.quantise_row(simd, walk, row, atoms.start, &mut codes);
            for (quads, codes) in
                packed[index / R * self.quads..].iter_mut().zip(codes.as_chunks().0)
            {
                let quad: [i16; 4] = codes.map(|code: f32| code as i16);
                quads[index % R] = bytemuck::cast(quad);
                if R > 1 {
                    probe.cross_term = probe.cross_term.wrapping_add(cross_term(quad));
                }
            }
            probes.push(probe);
        }

        let mut fine = FinePanel::new(if R > 1 { self.quads } else { 0 });
        let lines_per_tile = self.quads.div_ceil(rows.len().div_ceil(R));
        for atoms in split(atoms, PANEL) {
            let panel = atoms.start / PANEL;
            if panel.is_multiple_of(16) && give_up_together(&mut probes, atoms.start) {
                break;
            }
            let bias = walk.source.panel_bias(simd, atoms.clone());
            let judge = Judge::new(simd, &self.panels[panel], R == 1, bias);
            if judge.allowed == 0 {
                continue;
            }
            let (coarse, remainders) =
                (&self.coarse[panel * self.quads..], &self.remainders[panel * self.quads..]);
            fine.unpack(simd, coarse, remainders);
            // Each tile of rows fetches a little of the next panel, so that unpacking never stalls.
            let mut upcoming = coarse[self.quads..].iter().zip(&remainders[self.quads..]);
            for (packed, probes) in packed.chunks_exact(self.quads).zip(probes.chunks_mut(R)) {
                let sums = if R == 1 {
                    coarse_dots(simd, packed, coarse)
                } else {
                    for (coarse, remainder) in upcoming.by_ref().take(lines_per_tile) {
                        prefetch(coarse);
                        prefetch(remainder);
                    }
                    fine.dots(simd, packed)
                };
                for (sum, probe) in sums.iter().zip(probes) {
                    judge.judge(*sum - probe.cross_term, probe, walk.rank, atoms.start);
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
        let Some(largest) = tame_largest(row.values) else {
            (candidates.abandoned_at, candidates.floor) = (Some(first_atom), f32::INFINITY);
            return Probe { scale: 0.0, norm: 0.0, error: 0.0, cross_term: 0, candidates };
        };
        let norm = Squares::of(simd, row.values).sqrt();
        // Rounding lengthens the codes by at most half the root of their number.
        let longest = 0.999 * f64::from(i32::MAX) / self.longest_codes;
        let longest = longest - 0.5 * (row.values.len() as f64).sqrt();
        let scale = (largest / MAX_ROW_CODE).max((norm / longest) as f32);
        let error = quantise(simd, row.values, norm, scale, codes);
        Probe { scale, norm: padded(norm + error), error: padded(error), cross_term: 0, candidates }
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

/// Turns a panel's integer dot products into bounds on its scores.
struct Judge<S: Simd> {
    scale: f32x16<S>,
    norm: f32x16<S>,
    error: f32x16<S>,
    bias: f32x16<S>,
    /// The lanes whose atoms can be chosen at all.
    allowed: u64,
}

impl<S: Simd> Judge<S> {
    #[inline(always)]
    fn new(simd: S, bounds: &Bounds, coarse: bool, bias: f32x16<S>) -> Self {
        let (step, error) = match coarse {
            true => (f32::from(1_u8 << FINE_BITS), bounds.coarse_error),
            false => (1.0, bounds.fine_error),
        };
        Self {
            scale: f32x16::load_array(simd, bounds.scale) * step,
            norm: bounds.norm.simd_into(simd),
            error: error.simd_into(simd),
            bias,
            allowed: (!bias.is_nan()).to_bitmask(),
        }
    }

    #[inline(always)]
    fn judge(&self, dots: i32x16<S>, probe: &mut Probe, rank: Rank, first_atom: usize) {
        let estimate = dots.to_float::<f32x16<S>>() * (self.scale * probe.scale);
        let slack = self.error * probe.norm + self.norm * probe.error;
        // Rounding never reverses an order, so the bias needs no slack of its own.
        let (low, high) = (estimate - slack + self.bias, estimate + slack + self.bias);
        let floor = probe.candidates.floor;
        let mut beaten = high.simd_lt(floor);
        if rank == Rank::Magnitude {
            beaten &= low.simd_gt(-floor);
        }
        let open = !beaten.to_bitmask() & self.allowed;
        if open != 0 {
            probe.candidates.add(first_atom, &low, &high, open);
        }
    }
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
