//! The passes that move moments and weights: load, rule, store, a block at a time.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{
    lanes::{LANES, Squares, prefetch},
    rules::{self, Site},
    state::{Bf16, F32, Int8, Pair, State},
    task::{Run, Task},
};
use crate::{
    numbers::{BLOCK, Packing, block_noise},
    rules::Family,
    step::{GroupConstants, NO_AVERAGE, slot},
};

/// One tensor's numbers for one step.
#[derive(Clone, Copy)]
pub(super) struct Coefficients {
    pub group: GroupConstants,
    /// Whether its group's `decay` is other than 0.
    pub decays: bool,
    /// Which of its updates this is.
    pub step: u32,
    pub factor: f32,
    pub rate: f32,
    pub eps: f32,
    /// LAMB's `lr·r`.
    pub trusted_lr: f32,
}

/// A group's column scales, if any, continued cyclically so that a block can start at any column.
pub(super) struct Scales(Vec<f32>);

impl Scales {
    pub fn new(scales: &[f32]) -> Self {
        Self(scales.iter().copied().cycle().take(scales.len() + BLOCK).collect())
    }
}

/// Calls a pass that is generic over the instruction set, the state and perhaps a rule.
macro_rules! with_state {
    ($level:expr, $packing:expr, $pass:ident $(::<$rule:ty>)? ($($argument:expr),*)) => {
        match $packing {
            Packing::F32 => dispatch!($level, simd => $pass::<_, F32, $($rule)?>(simd, $($argument),*)),
            Packing::Bf16 => dispatch!($level, simd => $pass::<_, Bf16, $($rule)?>(simd, $($argument),*)),
            _ => dispatch!($level, simd => $pass::<_, Int8, $($rule)?>(simd, $($argument),*)),
        }
    };
}

pub(super) fn update(
    level: Level,
    task: &mut Task<'_>,
    family: Family,
    c: Coefficients,
    scales: &Scales,
) {
    let packing = task.packings[slot::MOMENTS.start];
    let moments = task.moments.iter().filter(|moment| !moment.is_empty()).count();
    task.runs(level, true, |run| match (family, moments) {
        (Family::Adam, 2) => with_state!(level, packing, apply::<rules::Adam<2>>(run, c, scales)),
        (Family::Adam, _) => with_state!(level, packing, apply::<rules::Adam<3>>(run, c, scales)),
        (Family::Sgd, 0) => {
            dispatch!(level, simd => apply::<_, F32, rules::Sgd<0>>(simd, run, c, scales))
        }
        (Family::Sgd, _) => with_state!(level, packing, apply::<rules::Sgd<1>>(run, c, scales)),
        (Family::AdaGrad, _) => {
            dispatch!(level, simd => apply::<_, F32, rules::AdaGrad>(simd, run, c, scales))
        }
        (Family::Lamb, _) => with_state!(level, packing, apply::<rules::Lamb>(run, c, scales)),
    });
}

/// LAMB's first pass. Returns the sums of squares of the weights and of the raw update.
pub(super) fn lamb_moments(level: Level, task: &mut Task<'_>, c: Coefficients) -> [f64; 2] {
    let (packing, mut sums) = (task.packings[slot::MOMENTS.start], [0.0; 2]);
    task.runs(level, false, |run| {
        let [weights, update] = with_state!(level, packing, measure(run, c));
        sums = [sums[0] + weights, sums[1] + update];
    });
    sums
}

#[inline(always)]
fn apply<S: Simd, F: State, R: rules::Rule>(
    simd: S,
    mut run: Run<'_>,
    c: Coefficients,
    Scales(scales): &Scales,
) {
    let rate = if R::MOVES_MOMENTS { c.rate } else { c.trusted_lr };
    let (one, columns) = (f32x16::splat(simd, 1.0), scales.len().saturating_sub(BLOCK));
    let (mut column, stride) = (run.first % columns.max(1), BLOCK % columns.max(1));

    for block in 0..run.weights.len() / BLOCK {
        let at = block * BLOCK..(block + 1) * BLOCK;
        let mut sites = load::<S, F>(simd, &run, block, R::MOMENTS, &c);
        for (half, site) in sites.iter_mut().enumerate() {
            (site.rate, site.kept) = (one * rate, one - c.group.shrink);
            if columns > 0 {
                let scale = f32x16::from_slice(simd, &scales[column + half * LANES..][..LANES]);
                (site.rate, site.kept) = (scale * rate, one - scale * c.group.shrink);
            }
        }
        column += stride;
        if column >= columns {
            column -= columns;
        }

        let [low, high] = &mut sites;
        let moved = [R::apply(low, &c), R::apply(high, &c)];
        F32::store(simd, &mut run.weights[at.clone()], true, moved, 0);
        if R::MOVES_MOMENTS {
            store::<S, F>(simd, &mut run, block, R::MOMENTS, &sites, c.step);
        }
        if !run.average.is_empty() {
            let mut averages = F32::load(simd, &run.average[at.clone()], true);
            for ((average, site), moved) in averages.iter_mut().zip(&sites).zip(moved) {
                let last = average.to_bits().simd_eq(NO_AVERAGE).select(site.p, *average);
                *average = last + (moved - last) * c.group.average_rate;
            }
            F32::store(simd, &mut run.average[at], true, averages, 0);
        }
    }
}

#[inline(always)]
fn measure<S: Simd, F: State>(simd: S, mut run: Run<'_>, c: Coefficients) -> [f64; 2] {
    let (mut weights, mut update) = (Squares::new(simd), Squares::new(simd));
    for block in 0..run.weights.len() / BLOCK {
        let mut sites = load::<S, F>(simd, &run, block, 2, &c);
        let [low, high] = &mut sites;
        let raw =
            trimmed(simd, [rules::lamb_moments(low, &c), rules::lamb_moments(high, &c)], run.len);
        store::<S, F>(simd, &mut run, block, 2, &sites, c.step);
        if !run.moments[2].is_empty() {
            F32::store(simd, &mut run.moments[2][block * BLOCK..], true, raw, 0);
        }
        for (site, raw) in sites.iter().zip(raw) {
            weights.add(site.p);
            update.add(raw);
        }
    }
    [weights.total(), update.total()]
}

#[inline(always)]
fn load<S: Simd, F: State>(
    simd: S,
    run: &Run<'_>,
    block: usize,
    moments: usize,
    c: &Coefficients,
) -> [Site<S>; 2] {
    let p = streamed::<S, F32>(simd, run.weights, block, true);
    let g = streamed::<S, F32>(simd, run.gradient, block, true);
    let zero = f32x16::splat(simd, 0.0);
    let mut kept = [[zero; 2]; 3];
    macro_rules! each {
        ($($moment:literal)*) => {$(
            if $moment < moments {
                kept[$moment] = streamed::<S, F>(simd, run.moments[$moment], block, $moment == 0);
            }
        )*};
    }
    each!(0 1 2);
    let [m, v, third] = kept;
    let site = Site {
        p: p[0],
        g: g[0] * c.factor,
        moments: [m[0], v[0], third[0]],
        rate: zero,
        kept: zero,
    };
    [site, Site { p: p[1], g: g[1] * c.factor, moments: [m[1], v[1], third[1]], ..site }]
}

/// Loads a block and asks for a later one: the loop is too long for the processor to look that far.
#[inline(always)]
fn streamed<S: Simd, F: State>(simd: S, words: &[u32], block: usize, signed: bool) -> Pair<S> {
    const AHEAD: usize = 16;
    let words = &words[block * F::WORDS..][..F::WORDS];
    let later = words.as_ptr().wrapping_add(AHEAD * F::WORDS);
    prefetch(later);
    if F::WORDS > LANES {
        prefetch(later.wrapping_add(LANES));
    }
    F::load(simd, words, signed)
}

#[inline(always)]
fn store<S: Simd, F: State>(
    simd: S,
    run: &mut Run<'_>,
    block: usize,
    moments: usize,
    [low, high]: &[Site<S>; 2],
    step: u32,
) {
    let noise = block_noise(step, (run.first / BLOCK + block) as u32);
    macro_rules! each {
        ($($moment:literal)*) => {$(
            if $moment < moments {
                let values = trimmed(simd, [low.moments[$moment], high.moments[$moment]], run.len);
                F::store(simd, &mut run.moments[$moment][block * F::WORDS..][..F::WORDS], $moment == 0, values, noise);
            }
        )*};
    }
    each!(0 1 2);
}

/// A block of a run of `len` elements, with any that are past its end set to 0.
#[inline(always)]
fn trimmed<S: Simd>(simd: S, values: Pair<S>, len: usize) -> Pair<S> {
    if len >= BLOCK {
        return values;
    }
    let mut words = [0; BLOCK];
    F32::store(simd, &mut words, true, values, 0);
    words[len..].fill(0);
    F32::load(simd, &words, true)
}
