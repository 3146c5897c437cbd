//! The update of active rows when all arrays are f32, a cache line at a time.
//!
//! Scattered rows leave the processor waiting for memory. The loop over blocks would also fetch a line
//! that has no active element, and takes twice the instructions to serve every packing.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::{
    active::select,
    average,
    formula::{Formula, Site, each_moment},
    lanes::{LANES, prefetch},
    prepare::Progress,
    state::noises,
    task::Run,
};
use crate::{
    numbers::{BLOCK, block_noise},
    rules::MAX_MOMENTS,
};

/// How many lines ahead it asks for memory.
const AHEAD: usize = 12;

/// Half a block that has an active element.
#[derive(Clone, Copy, Default)]
pub(super) struct Line {
    index: u16,
    /// Its index in the gradient.
    gradient: u16,
    /// A bit for each active element.
    lanes: u16,
}

/// The lines of a run's listed blocks, and then [`AHEAD`] that are only asked for.
pub(super) fn of(run: &Run<'_>) -> Vec<Line> {
    let blocks = run.listed.unwrap_or_default();
    let (mut lines, mut count) = (vec![Line::default(); 2 * blocks.len() + AHEAD], 0);
    for (turn, block) in blocks.iter().enumerate() {
        for half in 0..2 {
            let (index, lanes) =
                (2 * block.index as u16 + half, (block.lanes >> (16 * half)) as u16);
            let gradient = if run.is_staged { 2 * turn as u16 + half } else { index };
            lines[count] = Line { index, gradient, lanes };
            count += usize::from(lanes != 0);
        }
    }
    let last = lines[count.saturating_sub(1)];
    lines.truncate(count);
    lines.resize(count + AHEAD, last);
    lines
}

/// `scales` are the group's, continued for a block past their end.
#[inline(always)]
pub(super) fn apply<S: Simd, R: Formula>(
    simd: S,
    run: Run<'_>,
    lines: &[Line],
    c: R::Coefficients,
    tensor: Progress,
    scales: &[f32],
) {
    let (kept, columns) = (run.kept::<R>(), scales.len().saturating_sub(BLOCK));
    let Run { first, weights, gradient, moments, average: averages, .. } = run;
    let ask = |line: Line, weights: &[u32], moments: &[&mut [u32]; MAX_MOMENTS]| {
        let ask =
            |array: &[u32], at: u16| prefetch(array.as_ptr().wrapping_add(usize::from(at) * LANES));
        ask(weights, line.index);
        ask(gradient, line.gradient);
        each_moment!(moment < kept => ask(moments[moment], line.index));
    };
    lines[..AHEAD].iter().for_each(|&line| ask(line, weights, &moments));

    for (&line, &later) in lines.iter().zip(&lines[AHEAD..]) {
        ask(later, weights, &moments);
        let (at, lanes) = (usize::from(line.index), u32::from(line.lanes));
        let (p, g) = (load(simd, weights, at), load(simd, gradient, line.gradient.into()));
        let (mut old, mut scale) = ([f32x16::splat(simd, 0.0); MAX_MOMENTS], None);
        each_moment!(moment < kept => old[moment] = load(simd, moments[moment], at));
        if columns > 0 {
            scale =
                Some(f32x16::from_slice(simd, &scales[(first + at * LANES) % columns..][..LANES]));
        }

        let mut site = Site { p, g: g * tensor.factor, moments: old, kept, scale, tensor: &tensor };
        let moved = R::apply(&c, &mut site);
        let (mut new, mut stored) = (site.moments, moved);
        if line.lanes != u16::MAX {
            each_moment!(moment < kept => new[moment] = select(lanes, new[moment], old[moment]));
            stored = select(lanes, moved, p);
        }
        each_moment!(moment < kept => store(moments[moment], at, new[moment]));
        store(weights, at, stored);

        if !averages.is_empty() {
            prefetch(averages.as_ptr().wrapping_add(usize::from(later.index) * LANES));
            let noises =
                noises(simd, block_noise(tensor.step, (first / BLOCK + at / 2) as u32)).widen();
            let (old, noise) =
                (load(simd, averages, at), if at % 2 == 0 { noises.0 } else { noises.1 });
            let new = average::moved(old, moved, tensor.average_rate, noise);
            store(averages, at, select(lanes, new, old));
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, array: &[u32], line: usize) -> f32x16<S> {
    u32x16::load_array_ref(simd, &array.as_chunks().0[line]).bitcast()
}

#[inline(always)]
fn store<S: Simd>(array: &mut [u32], line: usize, x: f32x16<S>) {
    x.to_bits().store_array(&mut array.as_chunks_mut().0[line]);
}
