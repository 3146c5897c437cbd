//! The rows of each step. Their order depends only on the seed and the run's stored settings.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::data::Rows;
use crate::{Matrix, Result, memory::split, numbers::shuffle};

/// Data of more numbers than this is not held in memory.
const LARGE: u64 = 1 << 26;

/// How data that is too large for random reads is shuffled. Each epoch deals its blocks of
/// consecutive rows at random into buffers, and shuffles the rows within each buffer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Blocks {
    rows: std::num::NonZeroU64,
    /// The most in a buffer.
    buffered: std::num::NonZeroU64,
}

/// One buffer of one epoch.
struct Deal {
    /// Its places in the endless sequence of rows.
    positions: Range<u64>,
    /// The rows that it holds, ascending.
    runs: Vec<Range<usize>>,
}

impl Blocks {
    /// Those for a new run, if its data is large.
    pub fn for_data(rows: usize, width: usize) -> Option<Self> {
        /// In numbers.
        const BUFFER: u64 = 1 << 25;
        const BLOCK: u64 = 1 << 17;
        let (rows, width) = (rows as u64, width as u64);
        let block = BLOCK.div_ceil(width);
        let buffered = BUFFER.div_ceil(block * width).try_into().ok()?;
        (rows * width > LARGE).then_some(Self { rows: block.try_into().ok()?, buffered })
    }

    fn deal(self, seed: u64, rows: u64, position: u64) -> Deal {
        let (epoch, len) = (position / rows, self.rows.get().min(rows));
        let blocks = rows / len;
        // The buffers are as even as can be. The rows after the last whole block go into the last.
        let buffers = blocks.div_ceil(self.buffered.get());
        let slot = (position % rows / len).min(blocks - 1);
        let buffer = ((slot + 1) * buffers - 1) / blocks;
        let [first, end] = [buffer, buffer + 1].map(|buffer| buffer * blocks / buffers);
        let last = if end == blocks { rows } else { end * len };

        let start = |slot| len * shuffle::row(seed, blocks, epoch * blocks + slot);
        let runs = (first..end).map(start).map(|start| start..start + len);
        let runs = runs.chain(std::iter::once(end * len..last));
        let mut runs = Vec::from_iter(runs.map(|run| run.start as usize..run.end as usize));
        runs.sort_by_key(|run| run.start);
        Deal { positions: epoch * rows + first * len..epoch * rows + last, runs }
    }
}

pub struct Batches<'a> {
    data: &'a Rows<'a>,
    seed: u64,
    blocks: Option<Blocks>,
    /// The rows in each.
    pub rows: u64,
    batch: Vec<f32>,
    buffer: Vec<f32>,
    /// The positions that the buffer serves.
    buffered: Range<u64>,
}

impl<'a> Batches<'a> {
    pub fn new(data: &'a Rows<'a>, seed: u64, blocks: Option<Blocks>, rows: u64) -> Self {
        let rows = rows.min(data.count() as u64);
        Self { data, seed, blocks, rows, batch: Vec::new(), buffer: Vec::new(), buffered: 0..0 }
    }

    pub fn get(&mut self, step: u64) -> Result<Matrix<'_>> {
        let (all, width) = (self.data.count() as u64, self.data.width());
        let positions = step * self.rows..(step + 1) * self.rows;
        self.data.require_in_place(step)?;
        let Some(blocks) = self.blocks else { return self.shuffled_whole(positions) };
        self.batch.clear();
        for position in positions {
            if !self.buffered.contains(&position) {
                let Deal { positions, runs } = blocks.deal(self.seed, all, position);
                self.buffer.clear();
                self.buffer.reserve_exact((positions.end - positions.start) as usize * width);
                self.data.gather(runs, &mut self.buffer)?;
                self.buffered = positions;
            }
            let Range { start, end } = self.buffered;
            let row = shuffle::row(self.seed ^ shuffle::mix(start), end - start, position - start);
            self.batch.extend_from_slice(&self.buffer[row as usize * width..][..width]);
        }
        Matrix::new(&self.batch, width)
    }

    fn shuffled_whole(&mut self, positions: Range<u64>) -> Result<Matrix<'_>> {
        let (all, width) = (self.data.count(), self.data.width());
        let rows = positions.map(|position| shuffle::row(self.seed, all as u64, position) as usize);
        if all as u64 * width as u64 > LARGE {
            // Only a run whose settings have no blocks gets here.
            self.data.gather(rows.map(|row| row..row + 1), &mut self.batch)?;
        } else {
            if self.buffer.is_empty() {
                self.buffer.reserve_exact(all * width);
                self.data
                    .gather(split(0..all, (1_usize << 20).div_ceil(width)), &mut self.buffer)?;
            }
            self.batch.clear();
            rows.for_each(|row| self.batch.extend_from_slice(&self.buffer[row * width..][..width]));
        }
        Matrix::new(&self.batch, width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_deals_every_row_once_into_buffers_of_a_bounded_size() {
        for (rows, len, buffered) in
            [(1000, 7, 10), (1000, 10, 33), (64, 8, 8), (5, 9, 2), (17, 1, 1)]
        {
            let blocks =
                Blocks { rows: len.try_into().unwrap(), buffered: buffered.try_into().unwrap() };
            let (mut position, mut dealt) = (0, Vec::new());
            while position < 2 * rows {
                let Deal { positions, runs } = blocks.deal(3, rows, position);
                // A run may be resumed at any position.
                assert!(positions.clone().all(|other| blocks.deal(3, rows, other).runs == runs));
                assert!(
                    positions.start == position && positions.end - position < len * (buffered + 1)
                );
                dealt.extend(runs.into_iter().flatten());
                position = positions.end;
                assert_eq!(dealt.len() as u64, position);
            }
            let (first, second) = dealt.split_at_mut(rows as usize);
            assert!(rows < 1000 || first != second);
            for epoch in [first, second] {
                epoch.sort_unstable();
                assert!(epoch.iter().copied().eq(0..rows as usize));
            }
        }
    }
}
