//! The matrix product, by `matrixmultiply`, in tasks that do not depend on the number of threads.

use super::parallel;
use crate::{
    Result,
    backend::{Multiply, host, matmul::Tile},
    memory::split,
    plan::matmul::{Axes, Bounds, Part, axis},
};

/// The tasks that a product is cut into, if it has the work for them.
const TASKS: usize = 16;
/// The multiplications that repay a task.
const TASK_WORK: usize = 1 << 20;
/// Each task packs all of its share of B, which so many rows repay.
const TASK_ROWS: usize = 192;
/// The fewest terms in a share of a sum.
const TASK_TERMS: usize = 512;

pub(super) fn multiply(op: &Multiply) -> Result<()> {
    if op.arrays.iter().any(crate::backend::Array::is_away) {
        return Err(host::away());
    }
    let unbounded = Bounds { numbers: usize::MAX, terms: |_, _| usize::MAX };
    op.tiles(usize::MAX, unbounded).try_for_each(|tile| {
        host::with_operands(&tile.views, |factors, c| {
            let whole = Part { first: [0; 4], lens: tile.lens };
            let bands = bands(whole);
            match (TASKS / bands.len()).min(tile.lens[axis::TERM] / TASK_TERMS) {
                shares @ 2.. if bands.len() < 4 => by_terms(&tile, factors, c, shares),
                _ => by_bands(&tile, factors, c, &bands),
            }
        })
    })
}

/// Runs of whole matrices, or else of each one's rows.
fn bands(whole: Part) -> Vec<Part> {
    let [matrices, rows, columns, terms] = whole.lens;
    let least = TASK_WORK.div_ceil(columns.saturating_mul(terms)).max(TASK_ROWS);
    let (together, height) = match rows / least {
        0 => ((least / rows).min(matrices.div_ceil(TASKS)), rows),
        most => (1, rows.div_ceil(most.min(TASKS).next_power_of_two()).next_multiple_of(16)),
    };
    let bands = split(0..matrices, together).flat_map(|matrices| {
        split(0..rows, height).map(move |rows| Part {
            first: [matrices.start, rows.start, 0, 0],
            lens: [matrices.len(), rows.len(), columns, terms],
        })
    });
    bands.collect()
}

fn by_bands(tile: &Tile, factors: [&[f32]; 2], mut c: &mut [f32], bands: &[Part]) {
    let mut done = 0;
    let tasks = bands.iter().map(|&band| {
        let words = band.words(tile.steps[2]);
        let own = c.split_off_mut(..words.end - done).expect("the bands ascend");
        (band, &mut own[words.start - std::mem::replace(&mut done, words.end)..])
    });
    parallel::for_each(tasks, |(band, c)| {
        gemm(tile, band, factors, (c, tile.steps[2]), [tile.alpha, tile.beta]);
    });
}

/// For a long sum with few results, such as a weight's gradient. The shares are added in order.
fn by_terms(tile: &Tile, factors: [&[f32]; 2], c: &mut [f32], shares: usize) {
    let [matrices, rows, columns, terms] = tile.lens;
    let partials = parallel::map(split(0..terms, terms.div_ceil(shares)), |terms| {
        let share =
            Part { first: [0, 0, 0, terms.start], lens: [matrices, rows, columns, terms.len()] };
        let mut sums = vec![0.0; share.numbers()];
        gemm(tile, share, factors, (&mut sums, [rows * columns, columns, 1, 0]), [1.0, 0.0]);
        sums
    });
    let [matrix_step, row_step, ..] = tile.steps[2];
    for line in 0..matrices * rows {
        let own = &mut c[line / rows * matrix_step + line % rows * row_step..][..columns];
        for (at, number) in (line * columns..).zip(own) {
            let sum = tile.alpha * partials.iter().map(|sums| sums[at]).sum::<f32>();
            *number = if tile.beta == 0.0 { sum } else { sum + tile.beta * *number };
        }
    }
}

/// Multiplies part of a tile, into a `c` that starts at that part.
#[expect(unsafe_code, reason = "matrixmultiply takes pointers")]
fn gemm(
    tile: &Tile,
    part: Part,
    [a, b]: [&[f32]; 2],
    (c, c_steps): (&mut [f32], Axes),
    [alpha, beta]: [f32; 2],
) {
    let ([matrices, m, n, k], [a_steps, b_steps, _]) = (part.lens, tile.steps);
    let (a, b) = (&a[part.words(a_steps)], &b[part.words(b_steps)]);
    let c = &mut c[..part.words(c_steps).len()];
    let ([_, a_row, _, a_term], [_, _, b_column, b_term]) =
        (a_steps.map(|step| step as isize), b_steps.map(|step| step as isize));
    let c_row = c_steps[axis::ROW].max(n) as isize;
    for matrix in 0..matrices {
        let start = |steps: Axes| matrix * steps[axis::MATRIX];
        let (a, b) = (a[start(a_steps)..].as_ptr(), b[start(b_steps)..].as_ptr());
        let c = c[start(c_steps)..].as_mut_ptr();
        // SAFETY: each slice was cut to hold every number of the part under its steps. C's columns are
        // adjacent and its rows at least `n` apart, so none of its numbers is another.
        unsafe {
            matrixmultiply::sgemm(
                m, k, n, alpha, a, a_row, a_term, b, b_term, b_column, beta, c, c_row, 1,
            );
        }
    }
}
