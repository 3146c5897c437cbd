//! Turns integer dot products into bounds on scores, and keeps the atoms that those do not rule out.

use std::ops::Range;

use fearless_simd::{f32x16, prelude::*};

use super::{
    candidates::Candidates,
    codes::{Bounds, FINE_BITS, Line},
    quantise::distance_rounding,
};
use crate::{
    backend::cpu::{product::set_bits, source::Source},
    plan::search::tiles::PANEL,
    results::Rank,
};

/// A row as the screen sees it.
pub(super) struct Probe {
    pub scale: f32,
    /// At least the length of the row, and of its approximation.
    pub norm: f32,
    /// At least the distance between those.
    pub error: f32,
    /// What the kernels' sums for it have in excess.
    pub excess: i32,
    /// Distances are bounded as `x·d − ‖d‖²/2`, about the centre. That is at least this much more
    /// than half the merit. It is 0 for other metrics.
    pub shift: f32,
    pub candidates: Candidates,
}

/// A panel as the screen sees it.
#[derive(Clone, Copy)]
pub(super) struct Judge<S: Simd> {
    first_atom: usize,
    scale: f32x16<S>,
    norm: f32x16<S>,
    error: f32x16<S>,
    /// What is added to the lower bounds on the dot products, and to the upper.
    bias: [f32x16<S>; 2],
    thresholds: Option<f32x16<S>>,
    /// The lanes whose atoms can be chosen at all.
    pub allowed: u64,
}

impl<S: Simd> Judge<S> {
    #[inline(always)]
    pub fn new(
        simd: S,
        source: &Source<'_>,
        bounds: &[Line],
        coarse: bool,
        atoms: Range<usize>,
    ) -> Self {
        let (bounds, half_squares) = bounds.split_at(Bounds::WORDS / PANEL);
        let bounds: &Bounds = &bytemuck::cast_slice(bounds)[0];
        let (step, error) = match coarse {
            true => (f32::from(1_u8 << FINE_BITS), bounds.coarse_error),
            false => (1.0, bounds.fine_error),
        };
        let bias = source.panel_bias(simd, atoms.clone());
        let mut judge = Self {
            first_atom: atoms.start,
            scale: f32x16::load_array(simd, bounds.scale) * step,
            norm: bounds.norm.simd_into(simd),
            error: error.simd_into(simd),
            bias: [bias; 2],
            thresholds: source.panel_thresholds(simd, atoms),
            allowed: (!bias.is_nan()).to_bitmask(),
        };
        if let [half_squares] = half_squares {
            let half_squares: f32x16<S> = half_squares.load(simd).bitcast();
            let slack = half_squares * (2.0 * distance_rounding(source.format.width)) as f32;
            judge.bias = [-half_squares - slack, slack - half_squares];
            judge.thresholds = judge.thresholds.map(|thresholds| thresholds * 0.5);
        }
        judge
    }

    /// Takes the sums of up to 64 rows.
    #[inline(always)]
    pub fn judge(&self, sums: &[Line], probes: &mut [Probe], rank: Rank) {
        // Few rows have a candidate here, and a loop that calls nothing keeps the panel in registers.
        let mut rows = 0;
        if self.thresholds.is_none() {
            for (sums, probe) in sums.iter().zip(&*probes).rev() {
                rows = 2 * rows + u64::from(self.bounds(sums, probe, rank, None).2 != 0);
            }
        } else {
            rows = u64::MAX >> (64 - probes.len());
        }
        for row in set_bits(rows) {
            self.judge_one(&sums[row], &mut probes[row], rank);
        }
    }

    #[inline(always)]
    pub fn judge_one(&self, sums: &Line, probe: &mut Probe, rank: Rank) {
        let (low, high, open) = self.bounds(sums, probe, rank, self.thresholds);
        if open != 0 {
            probe.candidates.add(low.simd, self.first_atom, &low, &high, open);
        }
    }

    /// Bounds on a row's scores, and the lanes that they leave open.
    #[inline(always)]
    fn bounds(
        &self,
        sums: &Line,
        probe: &Probe,
        rank: Rank,
        thresholds: Option<f32x16<S>>,
    ) -> (f32x16<S>, f32x16<S>, u64) {
        let simd = self.scale.simd;
        let dots = sums.load(simd) - probe.excess;
        let estimate = dots.to_float::<f32x16<S>>() * (self.scale * probe.scale);
        let slack = self.error * probe.norm + self.norm * probe.error;
        // Rounding never reverses an order, so the bias needs no slack of its own.
        let (low, high) = (estimate - slack + self.bias[0], estimate + slack + self.bias[1]);
        let mut floor = f32x16::splat(simd, probe.candidates.floor);
        if let Some(thresholds) = thresholds {
            floor = floor.max(thresholds + probe.shift);
        }
        let mut beaten = high.simd_lt(floor);
        if rank == Rank::Magnitude {
            beaten &= low.simd_gt(-floor);
        }
        (low, high, !beaten.to_bitmask() & self.allowed)
    }
}
