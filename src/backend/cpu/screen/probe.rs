//! A row as the screen sees it.

use fearless_simd::prelude::*;

use super::{
    candidates::{Candidates, Policy},
    centre::Rest,
    dots::PackedRows,
    quantise::{AXIS_REACH, UNIT, padded, quantise},
    walk::Walk,
};
use crate::{
    backend::{cpu::product::Row, host::Codes},
    plan::search::{Metric, screen},
};

pub(super) struct Probe {
    pub scale: f32,
    /// At least the length of the row, and of its approximation.
    pub norm: f32,
    /// At least the distance between those.
    pub error: f32,
    /// How far it goes along the axis.
    pub along: f32,
    /// What the kernels' sums for it have in excess.
    pub excess: i32,
    /// Distances are bounded as `x·d − ‖d‖²/2`, about the centre. That is at least this much more
    /// than half the merit. It is 0 for other metrics.
    pub shift: f32,
    /// That half, or else 1.
    share: f32,
    pub candidates: Candidates,
}

impl Probe {
    /// Adds a row's codes to `packed`, as fine as they can be without overflowing any sum.
    #[inline(always)]
    pub fn new<S: Simd>(
        simd: S,
        (walk, codes, policy): (&Walk<'_>, &Codes, Policy),
        row: &Row<'_>,
        packed: &mut PackedRows,
        [room, rounded]: [&mut [f32]; 2],
    ) -> Self {
        let format = walk.source.format;
        // An atom with a high score may still miss its own threshold, so none vouches for a floor.
        let margin = if walk.source.has_thresholds() { f32::INFINITY } else { 0.0 };
        let Some(rest) = Rest::of(simd, format.metric, [row.values, &codes.centre], room) else {
            let (mut candidates, excess) =
                (Candidates::new(policy, 0.0, 0.0), packed.push(rounded));
            candidates.abandon();
            let [scale, norm, error, along, shift, share] = [0.0; 6];
            return Self { scale, norm, error, along, excess, shift, share, candidates };
        };
        let Rest { values, largest, squares, along, whole_norm } = rest;
        let (norm, rounding) = (squares.sqrt(), screen::distance_rounding(format.width));
        let (share, shift, margin) = match format.metric {
            Metric::Distance => {
                let slack = rounding * squares;
                (0.5, (squares / 2.0 - slack) as f32, margin + (2.0 * slack) as f32)
            }
            _ => (1.0, 0.0, margin),
        };

        // Rounding lengthens the codes by at most half the root of their number.
        let longest = 0.999 * f64::from(i32::MAX) / codes.longest;
        let longest = longest - 0.5 * (values.len() as f64).sqrt();
        let scale = packed.shape.form.least_scale(values, largest).max((norm / longest) as f32);
        let lost = quantise(simd, values, norm, scale, rounded);
        let clamping = f64::from(screen::clamping(format)) * (values.len() + 16) as f64 * UNIT;
        let error = lost + clamping * norm + AXIS_REACH * (rounding + clamping) * whole_norm;
        let (norm, error, excess) = (padded(norm + lost), padded(error), packed.push(rounded));
        let candidates = Candidates::new(policy, share * row.best.floor(0) + shift, margin);
        Self { scale, norm, error, along, excess, shift, share, candidates }
    }

    /// The least upper bound of an atom that has this merit.
    #[inline(always)]
    pub fn floor_for(&self, merit: f32) -> f32 {
        self.share * merit + self.shift
    }
}
