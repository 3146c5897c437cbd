//! Turns integer dot products into bounds on scores, and keeps the atoms that those do not rule out.

use std::ops::Range;

use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::{
    codes::{Bounds, FINE_BITS, Line},
    probe::Probe,
};
use crate::{
    backend::cpu::{product::set_bits, source::Source},
    plan::search::{Metric, screen::distance_rounding, tiles::PANEL},
    results::Rank,
};

/// A panel as the screen sees it.
#[derive(Clone, Copy)]
pub(super) struct Judge<S: Simd> {
    first_atom: usize,
    scale: f32x16<S>,
    norm: f32x16<S>,
    error: f32x16<S>,
    along: f32x16<S>,
    /// What is added to the lower bounds on the dot products, and to the upper.
    bias: [f32x16<S>; 2],
    thresholds: Option<f32x16<S>>,
    /// The lanes whose atoms cannot be chosen at all.
    pub barred: mask32x16<S>,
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
        let (bounds, terms) = bounds.split_at(Bounds::WORDS / PANEL);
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
            along: f32x16::splat(simd, 0.0),
            bias: [bias; 2],
            thresholds: source.panel_thresholds(simd, atoms),
            barred: bias.is_nan(),
        };
        let [terms] = terms else { return judge };
        let terms: f32x16<S> = terms.load(simd).bitcast();
        if source.format.metric != Metric::Distance {
            judge.along = terms;
        } else {
            let half_squares = terms;
            let slack = half_squares * (2.0 * distance_rounding(source.format.width)) as f32;
            judge.bias = [-half_squares - slack, slack - half_squares];
            judge.thresholds = judge.thresholds.map(|thresholds| thresholds * 0.5);
        }
        judge
    }

    /// Takes the sums of up to 64 rows.
    #[inline(always)]
    pub fn judge(&self, sums: &[Line], probes: &mut [Probe], rank: Rank) {
        let rows = match (self.thresholds, rank) {
            (Some(_), _) => u64::MAX >> (64 - probes.len()),
            (None, Rank::Magnitude) => self.open_rows(sums, probes, Rank::Magnitude),
            (None, _) => self.open_rows(sums, probes, Rank::Value),
        };
        for row in set_bits(rows) {
            self.judge_one(&sums[row], &mut probes[row], rank);
        }
    }

    /// A bit for each row that has a candidate here. Few have, and a loop that calls nothing keeps the
    /// panel in registers.
    #[inline(always)]
    fn open_rows(&self, sums: &[Line], probes: &[Probe], rank: Rank) -> u64 {
        let mut rows = 0;
        for (sums, probe) in sums.iter().zip(probes).rev() {
            rows = 2 * rows + u64::from(!self.bounds(sums, probe, rank, None).2.all_true());
        }
        rows
    }

    #[inline(always)]
    pub fn judge_one(&self, sums: &Line, probe: &mut Probe, rank: Rank) {
        let (low, high, shut) = self.bounds(sums, probe, rank, self.thresholds);
        if !shut.all_true() {
            probe.candidates.add(self.first_atom, [low, high], !shut);
        }
    }

    /// Bounds on a row's scores, and the lanes that are ruled out.
    #[inline(always)]
    fn bounds(
        &self,
        sums: &Line,
        probe: &Probe,
        rank: Rank,
        thresholds: Option<f32x16<S>>,
    ) -> (f32x16<S>, f32x16<S>, mask32x16<S>) {
        let simd = self.scale.simd;
        let dots = sums.load(simd) - probe.excess;
        let (dots, scale) = (dots.to_float::<f32x16<S>>(), self.scale * probe.scale);
        let slack = self.error.mul_add(probe.norm, self.norm * probe.error);
        // Rounding never reverses an order, so the bias needs no slack of its own.
        let low = dots.mul_add(scale, self.along.mul_add(probe.along, -slack)) + self.bias[0];
        let high = dots.mul_add(scale, self.along.mul_add(probe.along, slack)) + self.bias[1];
        let mut floor = f32x16::splat(simd, probe.candidates.floor);
        if let Some(thresholds) = thresholds {
            floor = floor.max(thresholds + probe.shift);
        }
        let mut beaten = high.simd_lt(floor);
        if rank == Rank::Magnitude {
            beaten &= low.simd_gt(-floor);
        }
        (low, high, beaten | self.barred)
    }
}
