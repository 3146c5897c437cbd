//! The update rules. Each moves its moments and returns the new weights.

use fearless_simd::{f32x16, prelude::*};

use super::{
    lanes::Lanes,
    update::{Coefficients, Task},
};

/// What a rule is given: where it is, the weights there, and their learning-rate scales.
#[derive(Clone, Copy)]
pub(super) struct Site<S: Simd> {
    pub at: Lanes<S>,
    pub p: f32x16<S>,
    pub scale: f32x16<S>,
}

#[inline(always)]
pub(super) fn adam<S: Simd>(site: Site<S>, task: &mut Task<'_>, c: &Coefficients) -> f32x16<S> {
    let Site { at, p, scale } = site;
    let (m, mut v) = move_moments(at, with_decay(gradient(at, task, c), p, c), task, c);
    if !task.third.is_empty() {
        let highest = at.load(task.third);
        v = store_moment(at, task.third, highest.simd_gt(v).select(highest, v));
    }
    let kept = f32x16::splat(at.simd, 1.0) - scale * c.group.shrink;
    p * kept - scale * c.rate * m / (v.sqrt() + c.eps)
}

#[inline(always)]
pub(super) fn sgd<S: Simd>(site: Site<S>, task: &mut Task<'_>, c: &Coefficients) -> f32x16<S> {
    let Site { at, p, scale } = site;
    let mut g = with_decay(gradient(at, task, c), p, c);
    if !task.m.is_empty() {
        let momentum =
            if c.first { g } else { at.load(task.m) * c.group.beta1 + g * c.group.gain1 };
        let momentum = store_moment(at, task.m, momentum);
        g = if c.group.nesterov != 0 { g + momentum * c.group.beta1 } else { momentum };
    }
    p - scale * c.rate * g
}

#[inline(always)]
pub(super) fn adagrad<S: Simd>(site: Site<S>, task: &mut Task<'_>, c: &Coefficients) -> f32x16<S> {
    let Site { at, p, scale } = site;
    let g = with_decay(gradient(at, task, c), p, c);
    let before =
        if c.first { f32x16::splat(at.simd, c.group.fresh_moment) } else { at.load(task.m) };
    let sum = store_moment(at, task.m, before + g * g);
    p - scale * c.rate * g / (sum.sqrt() + c.eps)
}

/// LAMB's first pass, which returns the raw update instead.
#[inline(always)]
pub(super) fn lamb_moments<S: Simd>(
    at: Lanes<S>,
    p: f32x16<S>,
    task: &mut Task<'_>,
    c: &Coefficients,
) -> f32x16<S> {
    raw_update(p, move_moments(at, gradient(at, task, c), task, c), c)
}

/// LAMB's second pass.
#[inline(always)]
pub(super) fn lamb<S: Simd>(site: Site<S>, task: &mut Task<'_>, c: &Coefficients) -> f32x16<S> {
    let Site { at, p, scale } = site;
    p - scale * c.trusted_lr * raw_update(p, (at.load(task.m), at.load(task.v)), c)
}

#[inline(always)]
fn raw_update<S: Simd>(
    p: f32x16<S>,
    (m, v): (f32x16<S>, f32x16<S>),
    c: &Coefficients,
) -> f32x16<S> {
    with_decay(m * c.rate / (v.sqrt() + c.eps), p, c)
}

#[inline(always)]
fn gradient<S: Simd>(at: Lanes<S>, task: &Task<'_>, c: &Coefficients) -> f32x16<S> {
    at.load(task.gradient()) * c.factor
}

#[inline(always)]
fn with_decay<S: Simd>(x: f32x16<S>, p: f32x16<S>, c: &Coefficients) -> f32x16<S> {
    if c.group.decay == 0.0 { x } else { x + p * c.group.decay }
}

#[inline(always)]
fn move_moments<S: Simd>(
    at: Lanes<S>,
    g: f32x16<S>,
    task: &mut Task<'_>,
    Coefficients { group, .. }: &Coefficients,
) -> (f32x16<S>, f32x16<S>) {
    let m = at.load(task.m) * group.beta1 + g * group.gain1;
    let v = at.load(task.v) * group.beta2 + g * g * group.gain2;
    (store_moment(at, task.m, m), store_moment(at, task.v, v))
}

/// Stores a moment with its subnormals, which are slow to compute with, set to 0; and returns that.
#[inline(always)]
fn store_moment<S: Simd>(at: Lanes<S>, to: &mut [f32], x: f32x16<S>) -> f32x16<S> {
    let moment = x.abs().simd_lt(f32::MIN_POSITIVE).select(f32x16::splat(at.simd, 0.0), x);
    at.store(to, moment);
    moment
}
