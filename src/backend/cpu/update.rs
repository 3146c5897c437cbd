//! The passes over one chunk: measure, and load, rule, store.

use fearless_simd::{f32x16, prelude::*};

use super::{
    lanes::{LANES, Lanes, Squares},
    rules::{self, Site},
};
use crate::{
    backend::host::Words,
    plan::{
        constants::{GroupConstants, NO_AVERAGE},
        rule::Family,
    },
};

/// One chunk's arrays. Those that it lacks are empty.
pub(super) struct Task<'a> {
    pub tensor: usize,
    /// The index in the tensor of the first element.
    pub first: usize,
    pub weights: &'a mut [f32],
    pub gradient: Words<'a>,
    pub m: &'a mut [f32],
    pub v: &'a mut [f32],
    /// AMSGrad's maximum, or the place for LAMB's raw update.
    pub third: &'a mut [f32],
    pub average: &'a mut [f32],
}

/// One tensor's numbers for one step.
#[derive(Clone, Copy)]
pub(super) struct Coefficients {
    pub group: GroupConstants,
    /// Whether this is its first update.
    pub first: bool,
    pub factor: f32,
    pub rate: f32,
    pub eps: f32,
    /// LAMB's `lr·r`.
    pub trusted_lr: f32,
}

/// A group's column scales, continued cyclically so that 16 can be loaded from any column.
pub(super) struct Scales(Vec<f32>);

impl Scales {
    pub fn new(scales: &[f32]) -> Self {
        let scales = if scales.is_empty() { &[1.0] } else { scales };
        Self(scales.iter().copied().cycle().take(scales.len() + LANES).collect())
    }
}

impl Task<'_> {
    #[inline(always)]
    pub fn gradient(&self) -> &[f32] {
        bytemuck::cast_slice(self.gradient.as_slice())
    }

    pub fn zero_gradient(&mut self) {
        if let Words::Unique(words) = &mut self.gradient {
            words.fill(0);
        }
    }

    /// The same chunk in a local variable, whose slices the compiler can keep in registers.
    #[inline(always)]
    fn local(&mut self) -> Task<'_> {
        let gradient = Words::Shared(self.gradient.as_slice());
        let Self { tensor, first, .. } = *self;
        let (weights, average) = (&mut *self.weights, &mut *self.average);
        Task { tensor, first, weights, gradient, m: self.m, v: self.v, third: self.third, average }
    }

    /// LAMB's first pass. Returns the sums of squares of the weights and of the raw update.
    #[inline(always)]
    pub fn lamb_moments<S: Simd>(&mut self, simd: S, c: Coefficients) -> [f64; 2] {
        let (mut task, mut sums) = (self.local(), [Squares::new(simd); 2]);
        Lanes::sweep(
            simd,
            task.weights.len(),
            #[inline(always)]
            |at| {
                let p = at.load(task.weights);
                let u = rules::lamb_moments(at, p, &mut task, &c);
                if !task.third.is_empty() {
                    at.store(task.third, u);
                }
                sums[0].add(p);
                sums[1].add(at.trim(u));
            },
        );
        [sums[0].total(), sums[1].total()]
    }

    #[inline(always)]
    pub fn update<S: Simd>(&mut self, simd: S, family: Family, c: Coefficients, scales: &Scales) {
        macro_rules! sweep {
            ($rule:path) => {
                self.local().sweep(
                    simd,
                    &c,
                    scales,
                    #[inline(always)]
                    |site, task| $rule(site, task, &c),
                )
            };
        }
        match family {
            Family::Adam => sweep!(rules::adam),
            Family::Sgd => sweep!(rules::sgd),
            Family::AdaGrad => sweep!(rules::adagrad),
            Family::Lamb => sweep!(rules::lamb),
        }
    }

    #[inline(always)]
    fn sweep<S: Simd>(
        mut self,
        simd: S,
        c: &Coefficients,
        Scales(scales): &Scales,
        rule: impl Fn(Site<S>, &mut Self) -> f32x16<S>,
    ) {
        let (scales, columns) = (scales.as_slice(), scales.len() - LANES);
        let (mut column, stride) = (self.first % columns, LANES % columns);
        Lanes::sweep(
            simd,
            self.weights.len(),
            #[inline(always)]
            |at| {
                let p = at.load(self.weights);
                let scale = f32x16::from_slice(simd, &scales[column..column + LANES]);
                let moved = rule(Site { at, p, scale }, &mut self);
                at.store(self.weights, moved);
                if !self.average.is_empty() {
                    let last = at.load(self.average);
                    let last = last.to_bits().simd_eq(NO_AVERAGE).select(p, last);
                    at.store(self.average, last + (moved - last) * c.group.average_rate);
                }
                column += stride;
                if column >= columns {
                    column -= columns;
                }
            },
        );
    }
}
