//! Each rule's formula, on numbers in registers.

use fearless_simd::{f32x16, prelude::*};

use super::formula::{Formula, Pass, Site, at_least_zero, sign};
use crate::rules::{self, Definition, Rule};

/// Runs a pass with a rule's formula.
pub(super) fn run(pass: impl Pass, rule: &Rule) {
    match rule {
        Rule::Adam(rule) => pass.run::<rules::Adam>(rule.coefficients()),
        Rule::AdamW(rule) => pass.run::<rules::Adam>(rule.coefficients()),
        Rule::Sgd(rule) => pass.run::<rules::Sgd>(rule.coefficients()),
        Rule::AdaGrad(rule) => pass.run::<rules::AdaGrad>(rule.coefficients()),
        Rule::Lamb(rule) => pass.run::<rules::Lamb>(rule.coefficients()),
        Rule::RmsProp(rule) => pass.run::<rules::RmsProp>(rule.coefficients()),
        Rule::Lion(rule) => pass.run::<rules::Lion>(rule.coefficients()),
        Rule::Muon(rule) => pass.run::<rules::Muon>(rule.coefficients()),
    }
}

impl Formula for rules::Adam {
    #[inline(always)]
    fn apply<S: Simd>(c: &Self::Coefficients, site: &mut Site<S>) -> f32x16<S> {
        let g = site.with_decay(site.g, c.weight_decay);
        let m = site.set_moment(0, site.moments[0] * c.beta1 + g * c.one_minus_beta1);
        let mut v =
            site.set_moment(1, site.moments[1] * c.beta2 + site.square(c.one_minus_beta2, g, m));
        if site.has(2) {
            let highest = site.moments[2];
            v = site.set_moment(2, highest.simd_gt(v).select(highest, v));
        }
        site.descend(site.rate() * m / (v.sqrt() + site.tensor.eps), c.decay)
    }
}

impl Formula for rules::Sgd {
    #[inline(always)]
    fn apply<S: Simd>(c: &Self::Coefficients, site: &mut Site<S>) -> f32x16<S> {
        let mut g = site.with_decay(site.g, c.weight_decay);
        if site.has(0) {
            let later = site.moments[0] * c.momentum + g * c.one_minus_dampening;
            let b = site.set_moment(0, if site.tensor.step == 1 { g } else { later });
            g = if c.nesterov != 0 { g + b * c.momentum } else { b };
        }
        site.p - site.rate() * g
    }
}

impl Formula for rules::AdaGrad {
    #[inline(always)]
    fn apply<S: Simd>(c: &Self::Coefficients, site: &mut Site<S>) -> f32x16<S> {
        let g = site.with_decay(site.g, c.weight_decay);
        let initial = f32x16::splat(g.simd, c.initial_sum);
        let before = if site.tensor.step == 1 { initial } else { site.moments[0] };
        let sum = site.set_moment(0, before + site.square(1.0, g, g));
        site.p - site.rate() * g / (sum.sqrt() + site.tensor.eps)
    }
}

impl Formula for rules::RmsProp {
    #[inline(always)]
    fn apply<S: Simd>(c: &Self::Coefficients, site: &mut Site<S>) -> f32x16<S> {
        let g = site.with_decay(site.g, c.weight_decay);
        let mut v =
            site.set_moment(0, site.moments[0] * c.alpha + site.square(c.one_minus_alpha, g, g));
        if c.centered != 0 {
            let moved = g * c.one_minus_alpha;
            // An index that is known only at run time would move the moments out of registers.
            let mean = match c.has_momentum {
                0 => site.set_moment(1, site.moments[1] * c.alpha + moved),
                _ => site.set_moment(2, site.moments[2] * c.alpha + moved),
            };
            v = at_least_zero(v - mean * mean);
        }
        let mut b = g / (v.sqrt() + site.tensor.eps);
        if c.has_momentum != 0 {
            b = site.set_moment(1, site.moments[1] * c.momentum + b);
        }
        site.p - site.rate() * b
    }
}

impl Formula for rules::Lion {
    #[inline(always)]
    fn apply<S: Simd>(c: &Self::Coefficients, site: &mut Site<S>) -> f32x16<S> {
        let (g, m) = (site.g, site.moments[0]);
        site.set_moment(0, m * c.beta2 + g * c.one_minus_beta2);
        site.descend(site.rate() * sign(m * c.beta1 + g * c.one_minus_beta1), c.decay)
    }
}

type MuonCoefficients = <rules::Muon as Definition>::Coefficients;

/// Muon's second pass.
impl Formula for rules::Muon {
    const HAS_DIRECTION: bool = true;

    #[inline(always)]
    fn apply<S: Simd>(c: &MuonCoefficients, site: &mut Site<S>) -> f32x16<S> {
        muon_momentum(c, site);
        site.descend(site.rate() * site.moments[2], c.decay)
    }
}

/// Moves Muon's moment, and returns `U`.
#[inline(always)]
pub(super) fn muon_momentum<S: Simd>(c: &MuonCoefficients, site: &mut Site<S>) -> f32x16<S> {
    let m = site.set_moment(0, site.moments[0] * c.momentum + site.g * c.one_minus_momentum);
    m * c.ahead + site.g * c.one_minus_ahead
}

type LambCoefficients = <rules::Lamb as Definition>::Coefficients;

/// LAMB's second pass.
impl Formula for rules::Lamb {
    const MOVES_MOMENTS: bool = false;

    #[inline(always)]
    fn apply<S: Simd>(c: &LambCoefficients, site: &mut Site<S>) -> f32x16<S> {
        site.p - site.scaled(site.tensor.trusted_lr) * raw_update(c, site)
    }
}

/// LAMB's first pass, which returns the raw update.
#[inline(always)]
pub(super) fn lamb_moments<S: Simd>(c: &LambCoefficients, site: &mut Site<S>) -> f32x16<S> {
    let g = site.g;
    let m = site.set_moment(0, site.moments[0] * c.beta1 + g * c.one_minus_beta1);
    site.set_moment(1, site.moments[1] * c.beta2 + site.square(c.one_minus_beta2, g, m));
    raw_update(c, site)
}

#[inline(always)]
fn raw_update<S: Simd>(c: &LambCoefficients, site: &Site<S>) -> f32x16<S> {
    let ([m, v, _], tensor) = (site.moments, site.tensor);
    site.with_decay(m * tensor.rate / (v.sqrt() + tensor.eps), c.weight_decay)
}
