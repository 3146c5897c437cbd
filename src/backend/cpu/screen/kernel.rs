//! Screens a tile, then rescores what is left.

use std::ops::Range;

use fearless_simd::{f32x16, i8x32, i16x32, i32x16, prelude::*};

use super::{
    candidates::Candidates,
    codes::{Bounds, FINE_BITS, Pairs, Screen},
    quantise::{padded, quantise, tame_largest},
};
use crate::{
    backend::cpu::{
        lanes::Squares,
        product::{self, Row},
        search::Walk,
        source::{Column, Source},
    },
    data::{Rank, split},
    plan::tiles::PANEL,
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
    candidates: Candidates,
}

/// Fine codes for two columns of a panel, on a cache line of their own.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct WidePairs([i16; 2 * PANEL]);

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
        let from = abandoned.fold(atoms.end, usize::min);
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
        let mut packed = vec![[0; R]; rows.len().div_ceil(R) * self.pairs];
        let (mut codes, mut probes) = (vec![0.0; 2 * self.pairs], Vec::with_capacity(rows.len()));
        for (index, row) in rows.iter().enumerate() {
            probes.push(self.quantise_row(simd, walk, row, atoms.start, &mut codes));
            let pairs = packed[index / R * self.pairs..].iter_mut();
            for (pair, &[a, b]) in pairs.zip(codes.as_chunks::<2>().0) {
                pair[index % R] = bytemuck::cast([a as i16, b as i16]);
            }
        }

        let mut wide = vec![WidePairs([0; 2 * PANEL]); if R == 1 { 0 } else { self.pairs }];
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
            let coarse = &self.coarse[panel * self.pairs..][..self.pairs];
            widen(simd, coarse, &self.remainders[panel * self.pairs..], &mut wide);
            for (packed, probes) in packed.chunks_exact(self.pairs).zip(probes.chunks_mut(R)) {
                let sums = match R {
                    1 => coarse_dots(simd, packed, coarse),
                    _ => fine_dots(simd, packed, &wide),
                };
                for (sum, probe) in sums.iter().zip(probes) {
                    judge.judge(*sum, probe, walk.rank, atoms.start);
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
        let mut candidates = Candidates::new(walk.rank, walk.top, row.best.floor());
        let Some(largest) = tame_largest(row.values) else {
            (candidates.abandoned_at, candidates.floor) = (Some(first_atom), f32::INFINITY);
            return Probe { scale: 0.0, norm: 0.0, error: 0.0, candidates };
        };
        let norm = Squares::of(simd, row.values).sqrt();
        // Rounding lengthens the codes by at most half the root of their number.
        let longest = 0.999 * f64::from(i32::MAX) / self.longest_codes;
        let longest = longest - 0.5 * (row.values.len() as f64).sqrt();
        let scale = (largest / 32_000.0).max((norm / longest) as f32);
        let error = quantise(simd, row.values, norm, scale, codes);
        Probe { scale, norm: padded(norm + error), error: padded(error), candidates }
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

#[inline(always)]
fn load_wide<S: Simd>(simd: S, codes: &Pairs) -> i16x32<S> {
    let (low, high) = i8x32::load_array_ref(simd, codes).widen();
    low.combine(high)
}

#[inline(always)]
fn widen<S: Simd>(simd: S, coarse: &[Pairs], remainders: &[Pairs], fine: &mut [WidePairs]) {
    for (fine, (coarse, remainder)) in fine.iter_mut().zip(coarse.iter().zip(remainders)) {
        ((load_wide(simd, coarse) << FINE_BITS) + load_wide(simd, remainder))
            .store_array(&mut fine.0);
    }
}

#[inline(always)]
fn add_pairs<S: Simd, const R: usize>(
    sums: &mut [i32x16<S>; R],
    rows: &[i32; R],
    atoms: i16x32<S>,
) {
    for row in 0..R {
        let pair: i16x32<S> = i32x16::splat(atoms.token(), rows[row]).bitcast();
        sums[row] += atoms.pairwise_dot_product(pair);
    }
}

#[inline(always)]
fn fine_dots<S: Simd, const R: usize>(
    simd: S,
    rows: &[[i32; R]],
    panel: &[WidePairs],
) -> [i32x16<S>; R] {
    let mut sums = [i32x16::splat(simd, 0); R];
    for (rows, WidePairs(atoms)) in rows.iter().zip(panel) {
        add_pairs(&mut sums, rows, i16x32::load_array_ref(simd, atoms));
    }
    sums
}

#[inline(always)]
fn coarse_dots<S: Simd, const R: usize>(
    simd: S,
    rows: &[[i32; R]],
    panel: &[Pairs],
) -> [i32x16<S>; R] {
    let mut sums = [i32x16::splat(simd, 0); R];
    for (rows, atoms) in rows.iter().zip(panel) {
        add_pairs(&mut sums, rows, load_wide(simd, atoms));
    }
    sums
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
