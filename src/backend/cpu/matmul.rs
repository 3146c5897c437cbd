//! A batch of matrix products, in tasks whose sums do not depend on the number of threads.

use std::ops::Range;

use fearless_simd::Level;

use super::{
    gemm::{Factor, Gemm, TASK_WORK},
    parallel,
};
use crate::{
    Result,
    backend::{Array, Multiply, host, matmul::Tile},
    memory::{split, zeroed},
    plan::matmul::{Axes, Bounds, axis},
};

/// A product with at most so many results is too small to share among threads by its rows.
const FEW_RESULTS: usize = 1 << 14;
/// So its sums are cut into up to this many shares, of at least so many terms.
const SHARES: usize = 16;
const SHARE_TERMS: usize = 512;

pub(super) fn multiply(level: Level, op: &Multiply) -> Result<()> {
    if op.arrays.iter().any(Array::is_away) {
        return Err(host::away());
    }
    op.tiles(usize::MAX, Bounds::NONE).try_for_each(|tile| {
        host::with_operands(&tile.views, |factors, c| {
            let Tile { lens: lens @ [matrices, rows, columns, terms], steps, alpha, beta, .. } =
                tile;
            let batch = Batch { level, lens, steps, alpha, beta, factors };
            if matrices * rows * columns <= FEW_RESULTS && terms >= 2 * SHARE_TERMS {
                return batch.by_shares(c);
            }
            batch.by_matrices(c);
            Ok(())
        })?
    })
}

struct Batch<'a> {
    level: Level,
    lens: Axes,
    steps: [Axes; 3],
    alpha: f32,
    beta: f32,
    factors: [&'a [f32]; 2],
}

impl Batch<'_> {
    fn gemm(&self, matrix: usize, terms: Range<usize>) -> Gemm<'_> {
        let &Self { lens: [matrices, rows, columns, _], steps, alpha, beta, .. } = self;
        let factor = |(operand, line): (usize, usize)| {
            let (steps, values) = (steps[operand], self.factors[operand]);
            let start = matrix * steps[axis::MATRIX] + terms.start * steps[axis::TERM];
            Factor {
                values: &values[start..],
                line_step: steps[line],
                term_step: steps[axis::TERM],
            }
        };
        Gemm {
            level: self.level,
            is_shared: matrices < 4 * parallel::threads(),
            lens: [rows, columns, terms.len()],
            factors: [(0, axis::ROW), (1, axis::COLUMN)].map(factor),
            row_step: steps[2][axis::ROW].max(columns),
            alpha,
            beta,
            is_symmetric: false,
        }
    }

    fn by_matrices(&self, c: &mut [f32]) {
        let [matrices, rows, columns, terms] = self.lens;
        let step = self.steps[2][axis::MATRIX].max(c.len() / matrices);
        let each = TASK_WORK.div_ceil((rows * columns).saturating_mul(terms));
        parallel::for_each(split(0..matrices, each).zip(c.chunks_mut(each * step)), |(own, c)| {
            let mut room = Vec::new();
            for (matrix, c) in own.zip(c.chunks_mut(step)) {
                self.gemm(matrix, 0..terms).run(c, &mut room);
            }
        });
    }

    /// For a long sum with few results, such as a weight's gradient. The shares are added in order.
    fn by_shares(&self, c: &mut [f32]) -> Result<()> {
        let &Self { lens: [matrices, rows, columns, terms], alpha, beta, .. } = self;
        let shares = split(0..terms, terms.div_ceil(SHARES).max(SHARE_TERMS));
        let numbers = matrices * rows * columns;
        let mut sums = zeroed::<f32>(shares.len() * numbers)?;
        parallel::for_each(shares.zip(sums.chunks_mut(numbers)), |(terms, own)| {
            let mut room = Vec::new();
            for (matrix, own) in own.chunks_mut(rows * columns).enumerate() {
                let whole = self.gemm(matrix, terms.clone());
                Gemm { is_shared: false, row_step: columns, alpha: 1.0, beta: 0.0, ..whole }
                    .run(own, &mut room);
            }
        });
        let (totals, later) = sums.split_at_mut(numbers);
        for share in later.chunks(numbers) {
            totals.iter_mut().zip(share).for_each(|(total, sum)| *total += sum);
        }
        let [matrix_step, row_step, ..] = self.steps[2];
        for (line, totals) in (0..matrices * rows).zip(totals.chunks(columns)) {
            let own = &mut c[line / rows * matrix_step + line % rows * row_step..];
            for (number, total) in own.iter_mut().zip(totals) {
                *number = alpha * total + if beta == 0.0 { 0.0 } else { beta * *number };
            }
        }
        Ok(())
    }
}
