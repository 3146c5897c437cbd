//! What a rule's formula is written with.

use fearless_simd::{f32x16, prelude::*};

use super::{lanes::flushed, prepare::Progress};
use crate::rules::{Definition, MAX_MOMENTS, MomentSlots, TINY_EPS};

pub(super) trait Formula: Definition {
    const SLOTS: MomentSlots = MomentSlots::of::<Self>();
    const MOVES_MOMENTS: bool = true;
    /// Whether it gets a direction in the place of a third moment.
    const HAS_DIRECTION: bool = false;

    /// Moves the moments and returns the new weights, by the reference's operations in its order.
    fn apply<S: Simd>(c: &Self::Coefficients, site: &mut Site<S>) -> f32x16<S>;
}

/// Work that is compiled once for each formula.
pub(super) trait Pass {
    fn run<R: Formula>(self, coefficients: R::Coefficients);
}

/// Sixteen elements of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Site<'a, S: Simd> {
    pub p: f32x16<S>,
    /// Unscaled, clipped, and negated under `maximize`.
    pub g: f32x16<S>,
    /// Those that the rule does not keep are 0, and are not stored.
    pub moments: [f32x16<S>; MAX_MOMENTS],
    pub kept: usize,
    /// What their columns multiply the learning rate by, if anything.
    pub scale: Option<f32x16<S>>,
    /// Borrowed, since a copy in each site costs the loop registers.
    pub tensor: &'a Progress,
}

impl<S: Simd> Site<'_, S> {
    #[inline(always)]
    pub fn has(&self, moment: usize) -> bool {
        moment < self.kept
    }

    /// Stores a moment with its subnormals, which are slow to compute with, set to 0. Returns that.
    #[inline(always)]
    pub fn set_moment(&mut self, moment: usize, x: f32x16<S>) -> f32x16<S> {
        self.moments[moment] = flushed(x);
        self.moments[moment]
    }

    /// A learning rate, or a multiple of one, under the column scales.
    #[inline(always)]
    pub fn scaled(&self, rate: f32) -> f32x16<S> {
        match self.scale {
            Some(scale) => scale * rate,
            None => f32x16::splat(self.p.simd, rate),
        }
    }

    /// The tensor's rate under the column scales.
    #[inline(always)]
    pub fn rate(&self) -> f32x16<S> {
        self.scaled(self.tensor.rate)
    }

    /// The weights, less the sum of `update` and their share `decay` under the column scales.
    #[inline(always)]
    pub fn descend(&self, update: f32x16<S>, decay: f32) -> f32x16<S> {
        self.p - if decay == 0.0 { update } else { update + self.scaled(decay) * self.p }
    }

    /// `share·g²`, for a moment whose root will divide `dividend`. It neither overflows early nor,
    /// under a tiny `eps`, underflows while there is something to divide.
    #[inline(always)]
    pub fn square(&self, share: f32, g: f32x16<S>, dividend: f32x16<S>) -> f32x16<S> {
        let power = f32::from_bits(share.to_bits() & 0x7f80_0000);
        let square = g * power * g * (share / power);
        if self.tensor.eps >= TINY_EPS {
            return square;
        }
        let least = (dividend.to_bits() & 0x7f80_0000).min(f32::MIN_POSITIVE.to_bits());
        square.to_bits().max(least).bitcast()
    }

    /// `x + weight_decay·p`, even where the decay is 0 and a weight infinite.
    #[inline(always)]
    pub fn with_decay(&self, x: f32x16<S>, weight_decay: f32) -> f32x16<S> {
        if weight_decay == 0.0 { x } else { x + self.p * weight_decay }
    }
}

/// −1, 0 or 1. A NaN stays one.
#[inline(always)]
pub(super) fn sign<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let (zero, one) = (f32x16::splat(x.simd, 0.0), f32x16::splat(x.simd, 1.0));
    x.simd_gt(zero).select(one, x.simd_lt(zero).select(-one, x.abs()))
}

/// A NaN stays one.
#[inline(always)]
pub(super) fn at_least_zero<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let zero = f32x16::splat(x.simd, 0.0);
    x.simd_lt(zero).select(zero, x)
}

/// Runs `$body` for each of the first `$kept` moments, unrolled so that they stay in registers.
macro_rules! each_moment {
    ($moment:ident < $kept:expr => $body:expr) => {
        const { assert!(MAX_MOMENTS == 3) };
        each_moment!($moment < $kept => $body; 0 1 2);
    };
    ($moment:ident < $kept:expr => $body:expr; $($index:literal)*) => {$(
        if const { $index < R::SLOTS.most } && $index < $kept {
            let $moment = $index;
            $body;
        }
    )*};
}
pub(super) use each_moment;
