//! Turns integer dot products into bounds on scores, and keeps the atoms that those do not rule out.

use fearless_simd::{f32x16, prelude::*};

use super::{
    candidates::Candidates,
    codes::{Bounds, FINE_BITS, Line},
};
use crate::{backend::cpu::product::set_bits, search::Rank};

/// A row as the screen sees it.
pub(super) struct Probe {
    pub scale: f32,
    /// At least the length of the row, and of its approximation.
    pub norm: f32,
    /// At least the distance between those.
    pub error: f32,
    /// What the kernels' sums for it have in excess.
    pub excess: i32,
    pub candidates: Candidates,
}

/// A panel as the screen sees it.
#[derive(Clone, Copy)]
pub(super) struct Judge<S: Simd> {
    first_atom: usize,
    scale: f32x16<S>,
    norm: f32x16<S>,
    error: f32x16<S>,
    bias: f32x16<S>,
    /// The lanes whose atoms can be chosen at all.
    pub allowed: u64,
}

impl<S: Simd> Judge<S> {
    #[inline(always)]
    pub fn new(simd: S, bounds: &Bounds, coarse: bool, bias: f32x16<S>, first_atom: usize) -> Self {
        let (step, error) = match coarse {
            true => (f32::from(1_u8 << FINE_BITS), bounds.coarse_error),
            false => (1.0, bounds.fine_error),
        };
        Self {
            first_atom,
            scale: f32x16::load_array(simd, bounds.scale) * step,
            norm: bounds.norm.simd_into(simd),
            error: error.simd_into(simd),
            bias,
            allowed: (!bias.is_nan()).to_bitmask(),
        }
    }

    /// Takes the sums of up to 64 rows.
    #[inline(always)]
    pub fn judge(&self, sums: &[Line], probes: &mut [Probe], rank: Rank) {
        // Few rows have a candidate here, and a loop that calls nothing keeps the panel in registers.
        let mut rows = 0;
        for (sums, probe) in sums.iter().zip(&*probes).rev() {
            rows = 2 * rows + u64::from(self.bounds(sums, probe, rank).2 != 0);
        }
        for row in set_bits(rows) {
            let (low, high, open) = self.bounds(&sums[row], &probes[row], rank);
            probes[row].candidates.add(low.simd, self.first_atom, &low, &high, open);
        }
    }

    /// Bounds on a row's scores, and the lanes that they leave open.
    #[inline(always)]
    fn bounds(&self, sums: &Line, probe: &Probe, rank: Rank) -> (f32x16<S>, f32x16<S>, u64) {
        let dots = sums.load(self.bias.simd) - probe.excess;
        let estimate = dots.to_float::<f32x16<S>>() * (self.scale * probe.scale);
        let slack = self.error * probe.norm + self.norm * probe.error;
        // Rounding never reverses an order, so the bias needs no slack of its own.
        let (low, high) = (estimate - slack + self.bias, estimate + slack + self.bias);
        let floor = probe.candidates.floor;
        let mut beaten = high.simd_lt(floor);
        if rank == Rank::Magnitude {
            beaten &= low.simd_gt(-floor);
        }
        (low, high, !beaten.to_bitmask() & self.allowed)
    }
}
