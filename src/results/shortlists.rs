use std::iter;

use super::{Rank, Reason, Route, Selector, Statistics};
use crate::{Error, Result, memory::zeroed};

/// Each row's best atoms and their scores, best first.
///
/// ```
/// use wgfuse::{Dictionary, Engine, Matrix, Scorer, Shortlists};
///
/// let search = |shard: &[f32]| {
///     let dictionary = Dictionary::new(&Engine::cpu(), Matrix::new(shard, 1)?)?;
///     Scorer::by_value(2).search_row(&dictionary, &[1.0])
/// };
/// let (first, second) = (search(&[1.0, 5.0, 2.0])?, search(&[9.0, 0.0])?);
/// let best = Shortlists::merge([(&first, 0), (&second, 3)])?;
/// assert!(best.row(0).eq([(3, 9.0), (1, 5.0)]));
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Shortlists {
    rank: Rank,
    top: usize,
    /// The atoms that were searched are those below this and, after a merge, from `lowest` on.
    searched: usize,
    lowest: usize,
    atoms: Vec<u32>,
    scores: Vec<f32>,
    counts: Vec<u32>,
    pub(crate) route: Route,
    pub(crate) statistics: Statistics,
}

impl Shortlists {
    /// The atom of a slot that is not used. No dictionary has an atom of this number.
    pub const NONE: u32 = u32::MAX;

    /// Empty shortlists for `rows` rows.
    pub(crate) fn new(
        rank: Rank,
        top: usize,
        rows: usize,
        searched: usize,
        route: Route,
    ) -> Result<Self> {
        let slots = rows.saturating_mul(top.min(searched));
        let (mut atoms, scores, counts) = (zeroed(slots)?, zeroed(slots)?, zeroed(rows)?);
        atoms.fill(Self::NONE);
        let statistics = Statistics::default();
        Ok(Self { rank, top, searched, lowest: 0, atoms, scores, counts, route, statistics })
    }

    /// Fills rows from `first` on with the atoms, then the scores, then the counts in `words`.
    pub(crate) fn fill(&mut self, first: usize, words: &[u32]) {
        let stride = self.stride();
        let rows = words.len() / (2 * stride + 1);
        let (atoms, rest) = words.split_at(rows * stride);
        let (scores, counts) = rest.split_at(rows * stride);
        for (row, &count) in counts.iter().enumerate() {
            for slot in row * stride..row * stride + count as usize {
                self.atoms[first * stride + slot] = atoms[slot];
                self.scores[first * stride + slot] = f32::from_bits(scores[slot]);
            }
        }
        self.counts[first..][..rows].copy_from_slice(counts);
    }

    /// Shortlists by value as sparse codes: cut to the scores that a ReLU leaves, with 0 times atom 0
    /// in the other slots.
    pub(crate) fn above_zero(mut self) -> Self {
        let stride = self.stride().max(1);
        let rows = iter::zip(self.atoms.chunks_mut(stride), self.scores.chunks_mut(stride));
        for ((atoms, scores), count) in rows.zip(&mut self.counts) {
            let kept = scores.partition_point(|&score| score > 0.0);
            atoms[kept..].fill(0);
            scores[kept..].fill(0.0);
            *count = kept as u32;
        }
        self
    }

    /// Each row's first `top` atoms that pass a test.
    pub(crate) fn cut(self, top: usize, passes: impl Fn(usize, u32) -> bool) -> Result<Self> {
        let mut cut = Self::new(self.rank, top, self.rows(), self.searched, self.route.clone())?;
        let stride = cut.stride();
        for row in 0..self.rows() {
            cut.set_row(row, self.row(row).filter(|&(atom, _)| passes(row, atom)).take(stride));
        }
        Ok(Self { statistics: self.statistics, ..cut })
    }

    pub(crate) fn set_row(&mut self, row: usize, entries: impl IntoIterator<Item = (u32, f32)>) {
        for (slot, entry) in iter::zip(row * self.stride().., entries) {
            (self.atoms[slot], self.scores[slot]) = entry;
            self.counts[row] += 1;
        }
    }

    /// How the scores were ranked.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The most atoms that were asked for in each row, s.
    pub fn top(&self) -> usize {
        self.top
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.counts.len()
    }

    /// One row's atoms and scores, best first.
    ///
    /// # Panics
    /// As indexing a slice does, if there is no such row. [`Self::get`] returns `None` instead.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u32, f32)> + '_ {
        let (atoms, scores) = self.slices(row);
        iter::zip(atoms.iter().copied(), scores.iter().copied())
    }

    /// One row's atoms and its scores, best first, if there is such a row.
    pub fn get(&self, row: usize) -> Option<(&[u32], &[f32])> {
        (row < self.rows()).then(|| self.slices(row))
    }

    /// Every row's atoms and its scores.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u32], &[f32])> {
        (0..self.rows()).map(|row| self.slices(row))
    }

    fn slices(&self, row: usize) -> (&[u32], &[f32]) {
        let (count, start) = (self.counts[row] as usize, row * self.stride());
        (&self.atoms[start..][..count], &self.scores[start..][..count])
    }

    /// The slots for each row in [`Self::atoms`] and [`Self::scores`]: s, or K if that is less.
    pub fn stride(&self) -> usize {
        self.top.min(self.searched)
    }

    /// All rows' atoms, with [`Self::NONE`] in the slots past a row's count. An autoencoder's codes have
    /// 0 there instead, so that all their slots can be summed.
    pub fn atoms(&self) -> &[u32] {
        &self.atoms
    }

    /// All rows' scores, with zero in the slots past a row's count.
    pub fn scores(&self) -> &[f32] {
        &self.scores
    }

    /// How many atoms each row has.
    pub fn counts(&self) -> &[u32] {
        &self.counts
    }

    /// Where the search ran, and why.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// What the search did.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// Joins searches of the same rows in the shards of one dictionary, each given with the number
    /// of its first atom. The result equals one search of the whole, and can be merged again at 0.
    ///
    /// # Errors
    /// [`Error::Shape`] if there are no shards, if they overlap or pass 2³² atoms, or if the
    /// searches differ in their rows, rank or s.
    pub fn merge<'a>(shards: impl IntoIterator<Item = (&'a Self, u32)>) -> Result<Self> {
        let mut shards: Vec<_> = shards.into_iter().collect();
        let refuse =
            |problem: &str| Err(Error::Shape(format!("cannot merge shortlists: {problem}")));
        let Some(&(first, _)) = shards.first() else { return refuse("there are none") };

        let start = |&(shard, offset): &(&Self, u32)| shard.lowest.saturating_add(offset as usize);
        shards.sort_by_key(|shard| (start(shard), shard.0.searched));
        let mut end = 0;
        for &(shard, offset) in &shards {
            if (shard.rows(), shard.rank, shard.top) != (first.rows(), first.rank, first.top) {
                return refuse("they differ in their rows, rank or s");
            }
            if start(&(shard, offset)) < end {
                return refuse(&format!("two shards hold atom {}", start(&(shard, offset))));
            }
            let Some(next) = offset.checked_add(shard.searched as u32) else {
                return refuse("their atoms do not fit 32 bits");
            };
            end = next as usize;
        }

        let route = Route { backend: first.route.backend, reason: Reason::Merged };
        let mut merged = Self::new(first.rank, first.top, first.rows(), end, route)?;
        merged.lowest = start(&shards[0]);
        merged.statistics = shards.iter().map(|(shard, _)| shard.statistics).sum();
        for row in 0..merged.rows() {
            let mut selector = Selector::new(first.rank, first.top);
            for &(shard, offset) in &shards {
                shard.row(row).for_each(|(atom, score)| selector.offer(atom + offset, score));
            }
            merged.set_row(row, selector.finish());
        }
        Ok(merged)
    }
}
