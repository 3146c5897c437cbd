//! The passes that move moments and weights: load, rule, store, a block at a time.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{
    formula::{Formula, Pass, Site},
    lanes::{LANES, Squares, prefetch},
    prepare::Progress,
    rules,
    state::{Bf16, F32, Int8, Pair, State},
    task::{Run, Task},
};
use crate::{
    numbers::{BLOCK, Packing, block_noise},
    rules::{Definition, Lamb, MAX_MOMENTS, Rule},
    step::{NO_AVERAGE, Settings, slot},
};

/// One group's settings for one step.
pub(super) struct GroupStep {
    rule: Rule,
    /// Its column scales, if any, continued cyclically so that a block can start at any column.
    scales: Vec<f32>,
    /// `1 − decay` of the average.
    average_rate: f32,
}

impl GroupStep {
    pub fn new(settings: &Settings, group: usize) -> Self {
        let scales = settings.groups[group].column_scales.iter().map(|&scale| scale as f32);
        Self {
            rule: settings.rule(group),
            scales: scales.clone().cycle().take(scales.len() + BLOCK).collect(),
            average_rate: settings.average_rate(),
        }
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

pub(super) fn update(level: Level, task: &mut Task<'_>, group: &GroupStep, tensor: Progress) {
    rules::run(Update { level, task, group, tensor }, &group.rule);
}

struct Update<'a, 't> {
    level: Level,
    task: &'a mut Task<'t>,
    group: &'a GroupStep,
    tensor: Progress,
}

impl Pass for Update<'_, '_> {
    fn run<R: Formula>(self, c: R::Coefficients) {
        let Self { level, task, group, tensor } = self;
        let packing = task.packings[slot::MOMENTS.start];
        task.runs(level, true, &mut |run| {
            with_state!(level, packing, apply::<R>(run, c, tensor, group));
        });
    }
}

/// LAMB's first pass. Returns the sums of squares of the weights and of the raw update.
pub(super) fn lamb_moments(
    level: Level,
    task: &mut Task<'_>,
    rule: Lamb,
    tensor: Progress,
) -> [f64; 2] {
    let (packing, mut sums) = (task.packings[slot::MOMENTS.start], [0.0; 2]);
    task.runs(level, false, &mut |run| {
        let [weights, update] = with_state!(level, packing, measure(run, rule, tensor));
        sums = [sums[0] + weights, sums[1] + update];
    });
    sums
}

#[inline(always)]
fn apply<S: Simd, F: State, R: Formula>(
    simd: S,
    run: Run<'_>,
    c: R::Coefficients,
    tensor: Progress,
    group: &GroupStep,
) {
    let present = run.moments.iter().filter(|moment| !moment.is_empty()).count();
    let kept = present.clamp(R::SLOTS.fewest, R::SLOTS.most);
    // With no moments there is so little arithmetic that testing for them would slow the loop.
    if const { R::SLOTS.fewest == 0 } && kept == 0 {
        apply_keeping::<S, F32, R>(simd, run, 0, c, tensor, group);
    } else {
        apply_keeping::<S, F, R>(simd, run, kept, c, tensor, group);
    }
}

#[inline(always)]
fn apply_keeping<S: Simd, F: State, R: Formula>(
    simd: S,
    mut run: Run<'_>,
    kept: usize,
    c: R::Coefficients,
    tensor: Progress,
    GroupStep { scales, average_rate, .. }: &GroupStep,
) {
    let (columns, average_rate) = (scales.len().saturating_sub(BLOCK), *average_rate);
    let (mut column, stride) = (run.first % columns.max(1), BLOCK % columns.max(1));

    for block in 0..run.weights.len() / BLOCK {
        let at = block * BLOCK..(block + 1) * BLOCK;
        let mut sites = load::<S, F, R>(simd, &run, block, kept, &tensor);
        if columns > 0 {
            for (half, site) in sites.iter_mut().enumerate() {
                site.scale = f32x16::from_slice(simd, &scales[column + half * LANES..][..LANES]);
            }
            column += stride;
            if column >= columns {
                column -= columns;
            }
        }

        let [low, high] = &mut sites;
        let moved = [R::apply(&c, low), R::apply(&c, high)];
        F32::store(simd, &mut run.weights[at.clone()], true, moved, 0);
        if R::MOVES_MOMENTS {
            store::<S, F, R>(simd, &mut run, block, &sites);
        }
        if !run.average.is_empty() {
            let mut averages = F32::load(simd, &run.average[at.clone()], true);
            for ((average, site), moved) in averages.iter_mut().zip(&sites).zip(moved) {
                let last = average.to_bits().simd_eq(NO_AVERAGE).select(site.p, *average);
                *average = last + (moved - last) * average_rate;
            }
            F32::store(simd, &mut run.average[at], true, averages, 0);
        }
    }
}

#[inline(always)]
fn measure<S: Simd, F: State>(simd: S, mut run: Run<'_>, rule: Lamb, tensor: Progress) -> [f64; 2] {
    let (mut weights, mut update, c) =
        (Squares::new(simd), Squares::new(simd), rule.coefficients());
    for block in 0..run.weights.len() / BLOCK {
        let mut sites = load::<S, F, Lamb>(simd, &run, block, Lamb::SLOTS.most, &tensor);
        let [low, high] = &mut sites;
        let raw =
            trimmed(simd, [rules::lamb_moments(&c, low), rules::lamb_moments(&c, high)], run.len);
        store::<S, F, Lamb>(simd, &mut run, block, &sites);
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

#[inline(always)]
fn load<'a, S: Simd, F: State, R: Formula>(
    simd: S,
    run: &Run<'_>,
    block: usize,
    kept: usize,
    tensor: &'a Progress,
) -> [Site<'a, S>; 2] {
    let p = streamed::<S, F32>(simd, run.weights, block, true);
    let g = streamed::<S, F32>(simd, run.gradient, block, true);
    let (moments, scale) = ([f32x16::splat(simd, 0.0); MAX_MOMENTS], f32x16::splat(simd, 1.0));
    let mut low = Site { p: p[0], g: g[0] * tensor.factor, moments, kept, scale, tensor };
    let mut high = Site { p: p[1], g: g[1] * tensor.factor, ..low };
    each_moment!(moment < kept => [low.moments[moment], high.moments[moment]] =
        streamed::<S, F>(simd, run.moments[moment], block, R::SLOTS.signed[moment]));
    [low, high]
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
fn store<S: Simd, F: State, R: Formula>(
    simd: S,
    run: &mut Run<'_>,
    block: usize,
    [low, high]: &[Site<S>; 2],
) {
    let noise = block_noise(low.tensor.step, (run.first / BLOCK + block) as u32);
    each_moment!(moment < low.kept => {
        let values = trimmed(simd, [low.moments[moment], high.moments[moment]], run.len);
        let words = &mut run.moments[moment][block * F::WORDS..][..F::WORDS];
        F::store(simd, words, R::SLOTS.signed[moment], values, noise)
    });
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
