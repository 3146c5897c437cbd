use std::iter;

use super::{Rank, Route, Shortlists, Statistics};
use crate::Result;

/// Each row's atoms and their scores, best first, however many there are. They come from
/// [`Scorer::range_search`](crate::Scorer::range_search).
#[derive(Clone, Debug)]
pub struct Matches {
    pub(crate) offsets: Vec<usize>,
    pub(crate) atoms: Vec<u32>,
    pub(crate) scores: Vec<f32>,
    pub(crate) route: Route,
    pub(crate) statistics: Statistics,
}

impl Matches {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// One row's atoms and scores, best first.
    ///
    /// # Panics
    /// As indexing a slice does, if there is no such row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u32, f32)> + '_ {
        let (atoms, scores) = self.slices(row);
        iter::zip(atoms.iter().copied(), scores.iter().copied())
    }

    /// Every row's atoms and its scores.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u32], &[f32])> {
        (0..self.rows()).map(|row| self.slices(row))
    }

    fn slices(&self, row: usize) -> (&[u32], &[f32]) {
        let span = self.offsets[row]..self.offsets[row + 1];
        (&self.atoms[span.clone()], &self.scores[span])
    }

    /// Matches by value among so many atoms, as sparse codes that are as long as the longest.
    pub(crate) fn padded(self, atoms: usize) -> Result<Shortlists> {
        let top = self.iter().map(|(atoms, _)| atoms.len()).fold(1, usize::max);
        let mut lists = Shortlists::new(Rank::Value, top, self.rows(), atoms, self.route.clone())?;
        (0..self.rows()).for_each(|row| lists.set_row(row, self.row(row)));
        lists.statistics = self.statistics;
        Ok(lists.above_zero())
    }

    /// Where each row starts in [`Self::atoms`] and [`Self::scores`], and then their length.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// All rows' atoms, one row after another.
    pub fn atoms(&self) -> &[u32] {
        &self.atoms
    }

    /// All rows' scores, one row after another.
    pub fn scores(&self) -> &[f32] {
        &self.scores
    }

    /// Where the search began, and why.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// What the search did. A row with many matches is searched more than once.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }
}
