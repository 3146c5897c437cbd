//! The shortlists of a batch, as a back end on the host makes them.

use super::write_array;
use crate::{Result, backend::Results, memory::zeroed, results::Statistics};

pub(crate) struct Found {
    /// As they would be read from [`Results::views`].
    pub words: Vec<u32>,
    rows: usize,
    stride: usize,
    /// What a screen did.
    pub statistics: Statistics,
}

/// The shortlists of some consecutive rows.
pub(crate) struct Slots<'a> {
    first: usize,
    stride: usize,
    atoms: &'a mut [u32],
    scores: &'a mut [u32],
    counts: &'a mut [u32],
}

impl Found {
    /// Empty shortlists, of the size of `results`.
    pub fn new(results: &Results) -> Result<Self> {
        let (rows, stride) = (results.counts.len(), results.stride);
        let words = zeroed(rows * (2 * stride + 1))?;
        Ok(Self { words, rows, stride, statistics: Statistics::default() })
    }

    /// The shortlists, so many rows at a time.
    pub fn blocks(&mut self, rows: usize) -> impl ExactSizeIterator<Item = Slots<'_>> {
        let Self { stride, rows: all, .. } = *self;
        let (mut atoms, rest) = self.words.split_at_mut(all * stride);
        let (mut scores, counts) = rest.split_at_mut(all * stride);
        counts.chunks_mut(rows).enumerate().map(move |(index, counts)| {
            let [atoms, scores] = [&mut atoms, &mut scores]
                .map(|rest| rest.split_off_mut(..counts.len() * stride).unwrap_or_default());
            Slots { first: index * rows, stride, atoms, scores, counts }
        })
    }

    pub fn write(&self, results: &Results) -> Result<()> {
        let mut rest = &self.words[..];
        [&results.atoms, &results.scores, &results.counts]
            .into_iter()
            .try_for_each(|to| write_array(to, rest.split_off(..to.len()).unwrap_or_default()))
    }
}

impl Slots<'_> {
    /// Fills the shortlist of one of the batch's rows.
    #[inline]
    pub fn set(&mut self, row: usize, shortlist: impl IntoIterator<Item = (u32, f32)>) {
        let row = row - self.first;
        for (slot, (atom, score)) in (row * self.stride..).zip(shortlist) {
            (self.atoms[slot], self.scores[slot]) = (atom, score.to_bits());
            self.counts[row] += 1;
        }
    }
}
