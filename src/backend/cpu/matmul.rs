//! The matrix product, by `matrixmultiply`, in tasks that do not depend on the number of threads.
#![expect(unsafe_code, reason = "matrixmultiply takes pointers")]

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::parallel;
use crate::{
    Result,
    backend::{Array, Multiply, host, matmul::Tile},
    memory::{split, zeroed},
    plan::matmul::{Axes, Bounds, Part, WORKING_NUMBERS, axis},
};

/// The tasks that a product is cut into, if it has the work for them.
const TASKS: usize = 16;
/// The multiplications that repay a task.
const TASK_WORK: usize = 1 << 20;
/// The least length of a task along the axis that is cut, which repays what each task does again.
const LEAST: Axes = [1, 192, 192, 512];

pub(super) fn multiply(op: &Multiply) -> Result<()> {
    if op.arrays.iter().any(Array::is_away) {
        return Err(host::away());
    }
    op.tiles(usize::MAX, Bounds::NONE).try_for_each(|tile| {
        host::with_operands(&tile.views, |factors, c| match tasks(tile.lens) {
            (axis::TERM, shares) => by_shares(&tile, factors, c, &shares),
            (_, blocks) => {
                by_blocks(&tile, factors, c, &blocks);
                Ok(())
            }
        })?
    })
}

/// The axis to cut along, and the parts. It is the terms only if no other gives a few tasks.
fn tasks(lens: Axes) -> (usize, Vec<Part>) {
    let whole = Part { first: [0; 4], lens };
    let worth = (whole.numbers().saturating_mul(lens[axis::TERM]) / TASK_WORK).clamp(1, TASKS);
    let count = |axis: usize| (lens[axis] / LEAST[axis]).clamp(1, worth);
    let shares = count(axis::TERM).min(WORKING_NUMBERS / whole.numbers());
    let blocks = [axis::COLUMN, axis::ROW, axis::MATRIX].map(|axis| (axis, count(axis)));
    let (axis, count) = match blocks.into_iter().max_by_key(|&(_, count)| count) {
        Some((axis, count)) if count >= 4 || count >= shares => (axis, count),
        _ => (axis::TERM, shares),
    };
    // A power of two shares out evenly among the usual numbers of threads.
    let len = lens[axis].div_ceil(1 << count.ilog2()).next_multiple_of(LEAST[axis].min(16));
    let parts = split(0..lens[axis], len).map(|own| {
        let mut part = whole;
        (part.first[axis], part.lens[axis]) = (own.start, own.len());
        part
    });
    (axis, parts.collect())
}

fn by_blocks(tile: &Tile, factors: [&[f32]; 2], c: &mut [f32], blocks: &[Part]) {
    let &Tile { steps, alpha, beta, .. } = tile;
    let (len, start) = (c.len(), AtomicPtr::new(c.as_mut_ptr()));
    parallel::for_each(blocks.iter(), |&block| {
        let words = block.words(steps[2]);
        assert!(words.end <= len);
        let own = start.load(Relaxed).wrapping_add(words.start);
        // SAFETY: the block is within `c`, which is borrowed uniquely, and no two blocks share a number.
        unsafe { gemm(block, factors, own, steps, [alpha, beta]) };
    });
}

/// For a long sum with few results, such as a weight's gradient. The shares are added in order.
fn by_shares(tile: &Tile, factors: [&[f32]; 2], c: &mut [f32], shares: &[Part]) -> Result<()> {
    let ([matrices, rows, columns, _], numbers) = (tile.lens, shares[0].numbers());
    let steps = [tile.steps[0], tile.steps[1], [rows * columns, columns, 1, 0]];
    let mut sums = zeroed::<f32>(shares.len() * numbers)?;
    parallel::for_each(shares.iter().zip(sums.chunks_mut(numbers)), |(&share, own)| {
        // SAFETY: under those steps the share's results are exactly its own chunk.
        unsafe { gemm(share, factors, own.as_mut_ptr(), steps, [1.0, 0.0]) };
    });
    let (totals, later) = sums.split_at_mut(numbers);
    for share in later.chunks(numbers) {
        totals.iter_mut().zip(share).for_each(|(total, sum)| *total += sum);
    }
    let [matrix_step, row_step, ..] = tile.steps[2];
    for (line, totals) in (0..matrices * rows).zip(totals.chunks(columns)) {
        let own = &mut c[line / rows * matrix_step + line % rows * row_step..];
        for (number, total) in own.iter_mut().zip(totals) {
            let kept = if tile.beta == 0.0 { 0.0 } else { tile.beta * *number };
            *number = tile.alpha * total + kept;
        }
    }
    Ok(())
}

/// Multiplies part of a tile.
///
/// # Safety
/// `c` points at the part's first result. Under its steps all of those are distinct and writable, and
/// nothing else uses them meanwhile.
unsafe fn gemm(
    part: Part,
    [a, b]: [&[f32]; 2],
    c: *mut f32,
    [a_steps, b_steps, c_steps]: [Axes; 3],
    [alpha, beta]: [f32; 2],
) {
    let [matrices, m, n, k] = part.lens;
    let (a, b) = (&a[part.words(a_steps)], &b[part.words(b_steps)]);
    let ([_, a_row, _, a_term], [_, _, b_column, b_term]) =
        (a_steps.map(|step| step as isize), b_steps.map(|step| step as isize));
    let c_row = c_steps[axis::ROW].max(n) as isize;
    for matrix in 0..matrices {
        let start = |steps: Axes| matrix * steps[axis::MATRIX];
        let (a, b) = (a[start(a_steps)..].as_ptr(), b[start(b_steps)..].as_ptr());
        let c = c.wrapping_add(start(c_steps));
        // SAFETY: the factors were cut to hold every number of the part, and the caller vouches for C.
        unsafe {
            matrixmultiply::sgemm(
                m, k, n, alpha, a, a_row, a_term, b, b_term, b_column, beta, c, c_row, 1,
            );
        }
    }
}
