//! The passes that move moments and weights: load, rule, store, a block at a time.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::format::AllHalves;
use super::{
    active::Block,
    average,
    format::{Cursor, Format, General, Moments},
    formula::{Formula, Pass, Site, each_moment},
    lanes::{LANES, Squares},
    lines,
    prepare::Progress,
    rules,
    state::{Bf16, F32, Int8, Pair, State},
    task::{Manner, Run, Task},
};
use crate::{
    numbers::{BLOCK, Packing, block_noise},
    plan::step::{Settings, slot},
    rules::{Definition, Lamb, MAX_MOMENTS, Muon, Rule},
};

/// Whether packed arrays have loops of their own. A page would download them for each rule.
const SPECIALISES: bool = !cfg!(target_family = "wasm");

/// One group's settings for one step.
pub(super) struct GroupStep {
    rule: Rule,
    /// Its column scales, if any, continued cyclically so that a block can start at any column.
    scales: Vec<f32>,
}

impl GroupStep {
    pub fn new(settings: &Settings, group: usize) -> Self {
        let scales = settings.groups[group].column_scales.iter().map(|&scale| scale as f32);
        let scales = scales.clone().cycle().take(scales.len() + BLOCK).collect();
        Self { rule: settings.rule(group), scales }
    }
}

pub(super) fn update(level: Level, task: &mut Task<'_>, group: &GroupStep, tensor: Progress) {
    if !task.average.is_empty() {
        average::begin(task);
        average::move_idle(level, task, tensor);
    }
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
        let is_bf16 = |slot: usize| task.packings[slot] == Packing::Bf16;
        let takes_halves = const { SPECIALISES && !R::HAS_DIRECTION }
            && [slot::WEIGHTS, slot::GRADIENT].into_iter().all(is_bf16)
            && (is_bf16(slot::MOMENTS.start) || task.moments[0].is_empty())
            && (task.average.is_empty() && group.scales.is_empty());
        task.runs(level, Manner { moves: true, takes_halves }, &mut |run| {
            macro_rules! apply {
                ($format:ty) => {
                    dispatch!(level, simd => apply::<_, $format, R>(simd, run, c, tensor, group))
                };
            }
            // Beside Muon's products, no loop of its own would show.
            if R::HAS_DIRECTION {
                return apply!(General);
            }
            match run.packings {
                [Packing::F32, Packing::F32, Packing::F32, ..] if run.listed.is_some() => {
                    let lines = lines::of(&run);
                    dispatch!(level, simd => lines::apply::<_, R>(simd, run, &lines, c, tensor, &group.scales));
                }
                [Packing::F32, Packing::F32, Packing::F32, ..] => apply!(Moments<F32>),
                _ if !SPECIALISES => apply!(General),
                [_, Packing::Bf16, ..] => apply!(AllHalves),
                [Packing::Bf16, _, Packing::F32, ..] => apply!(General<F32>),
                [weights, ..] if weights.is_packed() || run.listed.is_some() => apply!(General),
                [_, _, Packing::Bf16, ..] => apply!(Moments<Bf16>),
                _ => apply!(Moments<Int8>),
            }
        });
    }
}

/// Muon's first pass, which leaves `U` as the direction and changes nothing else.
pub(super) fn muon_momentum(
    level: Level,
    task: &mut Task<'_>,
    group: &GroupStep,
    tensor: Progress,
) {
    let Rule::Muon(muon) = &group.rule else { unreachable!("only Muon has a direction") };
    let c = muon.coefficients();
    task.runs(level, Manner::default(), &mut |run| {
        dispatch!(level, simd => for turn in 0..Cursor::<General>::turns(&run) {
            let at = Cursor::<General>::new(&run, turn);
            let [mut low, mut high] = load::<_, General, Muon>(simd, &run, at, 1, &tensor);
            let u = [rules::muon_momentum(&c, &mut low), rules::muon_momentum(&c, &mut high)];
            at.store(simd, F32, run.moments[2], true, u, 0);
        });
    });
}

/// LAMB's first pass. Returns the sums of squares of the weights and of the raw update.
pub(super) fn lamb_moments(
    level: Level,
    task: &mut Task<'_>,
    rule: Lamb,
    tensor: Progress,
) -> [f64; 2] {
    let mut sums = [0.0; 2];
    task.runs(level, Manner::default(), &mut |run| {
        macro_rules! measure {
            ($format:ty) => {
                dispatch!(level, simd => measure::<_, $format>(simd, run, rule, tensor))
            };
        }
        let [weights, update] = match run.packings {
            [Packing::Bf16, ..] => measure!(General),
            [_, _, Packing::F32, ..] => measure!(Moments<F32>),
            _ if !SPECIALISES => measure!(General),
            [_, _, Packing::Bf16, ..] => measure!(Moments<Bf16>),
            _ => measure!(Moments<Int8>),
        };
        sums = [sums[0] + weights, sums[1] + update];
    });
    sums
}

/// Hands `each` the active gradients of a task, in f32, in parts that may be padded with zeros.
pub(super) fn gradients(level: Level, task: &mut Task<'_>, each: &mut dyn FnMut(&[f32])) {
    task.runs(level, Manner::default(), &mut |run| {
        let Some(listed) = run.listed else { return each(bytemuck::cast_slice(run.gradient)) };
        let mut masked = vec![0; listed.len() * BLOCK];
        dispatch!(level, simd => mask(simd, &run, &mut masked));
        each(bytemuck::cast_slice(&masked));
    });
}

#[inline(always)]
fn mask<S: Simd>(simd: S, run: &Run<'_>, masked: &mut [u32]) {
    for (turn, words) in masked.chunks_exact_mut(BLOCK).enumerate() {
        let at = Cursor::<General>::new(run, turn);
        let gradient = at.block.select(at.gradient(simd, run), [f32x16::splat(simd, 0.0); 2]);
        F32.store(simd, words, true, gradient, 0);
    }
}

#[inline(always)]
fn apply<S: Simd, F: Format, R: Formula>(
    simd: S,
    run: Run<'_>,
    c: R::Coefficients,
    tensor: Progress,
    group: &GroupStep,
) {
    let (kept, scales) = (run.kept::<R>(), &group.scales[..]);
    // SGD has so little arithmetic that testing for what it lacks would slow the loop.
    let is_bare = run.average.is_empty() && scales.is_empty() && run.len >= BLOCK;
    if const { R::SLOTS.fewest == 0 && !F::LISTS } && is_bare {
        let run = Run { average: &mut [], ..run };
        if kept == 0 {
            return apply_keeping::<S, F, R>(simd, run, 0, c, tensor, &[]);
        }
        return apply_keeping::<S, F, R>(simd, run, kept, c, tensor, &[]);
    }
    apply_keeping::<S, F, R>(simd, run, kept, c, tensor, scales);
}

#[inline(always)]
fn apply_keeping<S: Simd, F: Format, R: Formula>(
    simd: S,
    mut run: Run<'_>,
    kept: usize,
    c: R::Coefficients,
    tensor: Progress,
    scales: &[f32],
) {
    let columns = scales.len().saturating_sub(BLOCK);
    let (mut column, stride) = (run.first % columns.max(1), BLOCK % columns.max(1));

    for turn in 0..Cursor::<F>::turns(&run) {
        let at = Cursor::<F>::new(&run, turn);
        let mut sites = load::<S, F, R>(simd, &run, at, kept, &tensor);
        if F::IN_ORDER && columns > 0 {
            if F::LISTS {
                column = (run.first + at.index() * BLOCK) % columns;
            }
            for (half, site) in sites.iter_mut().enumerate() {
                site.scale =
                    Some(f32x16::from_slice(simd, &scales[column + half * LANES..][..LANES]));
            }
            column += stride;
            if column >= columns {
                column -= columns;
            }
        }

        let noise = block_noise(tensor.step, (run.first / BLOCK + at.index()) as u32);
        let (before, [low, high]) = (sites, &mut sites);
        let moved = [R::apply(&c, low), R::apply(&c, high)];
        // These come first, since they need not wait for a division.
        if R::MOVES_MOMENTS {
            store::<S, F, R>(simd, &mut run, at, [&sites, &before], noise);
        }
        let mut weights = at.merge(moved, [before[0].p, before[1].p]);
        if F::LISTS {
            weights = trimmed(simd, weights, run.len);
        }
        at.store(simd, at.weights, run.weights, true, weights, noise);
        if F::IN_ORDER && !run.average.is_empty() {
            let old = at.load(simd, F32, run.average, true);
            let new = average::moved_block(old, moved, tensor.average_rate, noise);
            at.store(simd, F32, run.average, true, at.merge(new, old), 0);
        }
    }
}

#[inline(always)]
fn measure<S: Simd, F: Format>(
    simd: S,
    mut run: Run<'_>,
    rule: Lamb,
    tensor: Progress,
) -> [f64; 2] {
    let (mut weights, mut update, c) =
        (Squares::new(simd), Squares::new(simd), rule.coefficients());
    for turn in 0..Cursor::<F>::turns(&run) {
        let at = Cursor::<F> { block: Block::whole(turn), ..Cursor::new(&run, turn) };
        let mut sites = load::<S, F, Lamb>(simd, &run, at, Lamb::SLOTS.most, &tensor);
        let [low, high] = &mut sites;
        let raw =
            trimmed(simd, [rules::lamb_moments(&c, low), rules::lamb_moments(&c, high)], run.len);
        let noise = block_noise(tensor.step, (run.first / BLOCK + turn) as u32);
        store::<S, F, Lamb>(simd, &mut run, at, [&sites; 2], noise);
        if !run.moments[2].is_empty() {
            at.store(simd, F32, run.moments[2], true, raw, 0);
        }
        for (site, raw) in sites.iter().zip(raw) {
            weights.add(site.p);
            update.add(raw);
        }
    }
    [weights.total(), update.total()]
}

#[inline(always)]
fn load<'a, S: Simd, F: Format, R: Formula>(
    simd: S,
    run: &Run<'_>,
    at: Cursor<F>,
    kept: usize,
    tensor: &'a Progress,
) -> [Site<'a, S>; 2] {
    let (p, g) = (at.load(simd, at.weights, run.weights, true), at.gradient(simd, run));
    let (moments, scale) = ([f32x16::splat(simd, 0.0); MAX_MOMENTS], None);
    let mut low = Site { p: p[0], g: g[0] * tensor.factor, moments, kept, scale, tensor };
    let mut high = Site { p: p[1], g: g[1] * tensor.factor, ..low };
    each_moment!(moment < kept => [low.moments[moment], high.moments[moment]] =
        at.load(simd, at.moments, run.moments[moment], R::SLOTS.signed[moment]));
    if R::HAS_DIRECTION {
        [low.moments[2], high.moments[2]] = at.load(simd, F32, run.moments[2], true);
    }
    [low, high]
}

/// Stores the moments: the `new` ones where they are active, and the `old` elsewhere.
#[inline(always)]
fn store<S: Simd, F: Format, R: Formula>(
    simd: S,
    run: &mut Run<'_>,
    at: Cursor<F>,
    [new, old]: [&[Site<S>; 2]; 2],
    noise: u16,
) {
    each_moment!(moment < new[0].kept => {
        let values = at.merge(
            [new[0].moments[moment], new[1].moments[moment]],
            [old[0].moments[moment], old[1].moments[moment]],
        );
        let values = if F::IN_ORDER { trimmed(simd, values, run.len) } else { values };
        at.store(simd, at.moments, run.moments[moment], R::SLOTS.signed[moment], values, noise)
    });
}

/// A block of a run of `len` elements, with any that are past its end set to 0.
#[inline(always)]
fn trimmed<S: Simd>(simd: S, values: Pair<S>, len: usize) -> Pair<S> {
    if len >= BLOCK {
        return values;
    }
    Block { index: 0, lanes: (1 << len) - 1 }.select(values, [f32x16::splat(simd, 0.0); 2])
}
