//! The update rules, on numbers in registers. Each moves its moments and returns the new weights.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::update::Coefficients;

/// Sixteen elements. Moments that the rule does not keep are 0, and are not stored.
#[derive(Clone, Copy)]
pub(super) struct Site<S: Simd> {
    pub p: f32x16<S>,
    /// Unscaled, clipped and pointed the right way.
    pub g: f32x16<S>,
    pub moments: [f32x16<S>; 3],
    /// The rate, and the share of the weights that decay leaves, under their column scales.
    pub rate: f32x16<S>,
    pub kept: f32x16<S>,
}

pub(super) trait Rule {
    const MOMENTS: usize;
    const MOVES_MOMENTS: bool = true;

    fn apply<S: Simd>(site: &mut Site<S>, c: &Coefficients) -> f32x16<S>;
}

/// With three moments it is AMSGrad.
pub(super) struct Adam<const MOMENTS: usize>;

impl<const MOMENTS: usize> Rule for Adam<MOMENTS> {
    const MOMENTS: usize = MOMENTS;

    #[inline(always)]
    fn apply<S: Simd>(site: &mut Site<S>, c: &Coefficients) -> f32x16<S> {
        move_moments(site, with_decay(site.g, site.p, c), c);
        let [m, mut v, highest] = site.moments;
        if MOMENTS == 3 {
            v = flushed(highest.simd_gt(v).select(highest, v));
            site.moments[2] = v;
        }
        site.p * site.kept - site.rate * m / (v.sqrt() + c.eps)
    }
}

/// With a moment it has momentum.
pub(super) struct Sgd<const MOMENTS: usize>;

impl<const MOMENTS: usize> Rule for Sgd<MOMENTS> {
    const MOMENTS: usize = MOMENTS;

    #[inline(always)]
    fn apply<S: Simd>(site: &mut Site<S>, c: &Coefficients) -> f32x16<S> {
        let mut g = with_decay(site.g, site.p, c);
        if MOMENTS == 1 {
            let momentum =
                if c.step == 1 { g } else { site.moments[0] * c.group.beta1 + g * c.group.gain1 };
            site.moments[0] = flushed(momentum);
            g = if c.group.nesterov != 0 {
                g + site.moments[0] * c.group.beta1
            } else {
                site.moments[0]
            };
        }
        site.p - site.rate * g
    }
}

pub(super) struct AdaGrad;

impl Rule for AdaGrad {
    const MOMENTS: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>(site: &mut Site<S>, c: &Coefficients) -> f32x16<S> {
        let g = with_decay(site.g, site.p, c);
        let before =
            if c.step == 1 { f32x16::splat(g.simd, c.group.fresh_moment) } else { site.moments[0] };
        site.moments[0] = flushed(before + g * g);
        site.p - site.rate * g / (site.moments[0].sqrt() + c.eps)
    }
}

/// LAMB's first pass, which returns the raw update instead.
#[inline(always)]
pub(super) fn lamb_moments<S: Simd>(site: &mut Site<S>, c: &Coefficients) -> f32x16<S> {
    move_moments(site, site.g, c);
    raw_update(site, c)
}

/// LAMB's second pass, whose rate has the trust ratio in it.
pub(super) struct Lamb;

impl Rule for Lamb {
    const MOMENTS: usize = 2;
    const MOVES_MOMENTS: bool = false;

    #[inline(always)]
    fn apply<S: Simd>(site: &mut Site<S>, c: &Coefficients) -> f32x16<S> {
        site.p - site.rate * raw_update(site, c)
    }
}

#[inline(always)]
fn raw_update<S: Simd>(site: &Site<S>, c: &Coefficients) -> f32x16<S> {
    let [m, v, _] = site.moments;
    with_decay(m * c.rate / (v.sqrt() + c.eps), site.p, c)
}

#[inline(always)]
fn with_decay<S: Simd>(x: f32x16<S>, p: f32x16<S>, c: &Coefficients) -> f32x16<S> {
    if c.decays { x + p * c.group.decay } else { x }
}

#[inline(always)]
fn move_moments<S: Simd>(
    site: &mut Site<S>,
    g: f32x16<S>,
    Coefficients { group, .. }: &Coefficients,
) {
    let [m, v, _] = &mut site.moments;
    *m = flushed(*m * group.beta1 + g * group.gain1);
    *v = flushed(*v * group.beta2 + g * g * group.gain2);
}

/// A moment with its subnormals, which are slow to compute with, set to 0.
#[inline(always)]
fn flushed<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let bits = x.to_bits();
    (bits & 0x7f80_0000).simd_eq(0).select(u32x16::splat(x.simd, 0), bits).bitcast()
}
