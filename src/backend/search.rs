//! A search, as a back end sees it.

use std::ops::Range;

use wgpu::WasmNotSendSync;

use super::{Array, MatrixView, Op, Readback, Scratch, Target, View};
use crate::{
    Result,
    search::{
        Rank, Statistics, screen,
        tiles::{Request, Tiling, Workload},
    },
};

/// Searches one dictionary, and keeps whatever makes the next search of it cheaper: the screens'
/// copies, and a device's buffers and bind groups.
///
/// It keeps nothing that would keep the `passing` memory of a call alive.
pub(crate) trait Searcher: WasmNotSendSync {
    fn tiling(&self, atoms: &Atoms, work: &Workload, request: Request) -> Result<Tiling>;

    fn search(&self, batches: &[Search<'_>], passing: &[View], target: Target<'_>) -> Result<()>;

    /// As `search`, and then reads [`Results::views`], with no submit of the read's own. They come
    /// with those of the statistics that no plan can know.
    fn search_and_read(
        &self,
        batch: &Search<'_>,
        passing: &[View],
    ) -> Result<Readback<(Vec<u32>, Statistics)>>;

    /// Notes that some atoms have just been written.
    fn refresh(&self, atoms: &Atoms, changed: Range<usize>) -> Result<()>;

    /// Working memory for one search's rows and results.
    fn take_scratch(&self) -> Scratch {
        Scratch::default()
    }

    /// Offers that to a later search.
    fn return_scratch(&self, _scratch: Scratch) {}

    /// Of its own copies of the atoms.
    fn bytes(&self) -> u64;
}

/// A dictionary in a back end's memory.
pub(crate) struct Atoms {
    pub values: MatrixView,
    pub bias: Option<Array>,
    /// A word for each atom, not 0 where it is masked.
    pub mask: Option<Array>,
    /// The atoms that the mask allows, so that a device can pass the others by: for each atom and
    /// one past the last, how many of them come before it; and then their numbers, ascending.
    pub subset: Option<View>,
    /// Whether a searcher may screen them.
    pub screen: bool,
    /// Whether the values follow a tensor, and so may change with no [`Searcher::refresh`].
    pub is_viewed: bool,
    pub is_bias_viewed: bool,
}

impl Atoms {
    pub fn count(&self) -> usize {
        self.values.rows()
    }

    pub fn width(&self) -> usize {
        self.values.width()
    }

    /// Whether a searcher may screen them for shortlists of this length, and can.
    pub fn suit_a_screen(&self, top: usize) -> bool {
        self.screen && screen::suits(self.count(), self.width(), top)
    }

    /// The values, and the bias and mask if it has them.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.bias.iter().chain(&self.mask).chain([&self.values.array])
    }
}

/// Finds the shortlists of one batch of rows.
pub(crate) struct Search<'a> {
    /// What writes the rows or the atoms. It runs first, in the same submit.
    pub before: Vec<Op>,
    pub atoms: &'a Atoms,
    /// In one piece, of at least one row and at most the tiling's batch.
    pub rows: MatrixView,
    pub rank: Rank,
    pub tiling: Tiling,
    pub results: Results,
}

impl Search<'_> {
    /// The most atoms that a row can get.
    pub fn top(&self) -> usize {
        self.results.stride.min(self.atoms.count())
    }
}

/// Shortlists in their public layout. A search writes every word.
#[derive(Clone)]
pub(crate) struct Results {
    pub atoms: Array,
    pub scores: Array,
    pub counts: Array,
    /// Slots for each row.
    pub stride: usize,
}

impl Results {
    /// The atoms, the scores and the counts.
    pub fn views(&self) -> Vec<View> {
        [&self.atoms, &self.scores, &self.counts].map(Array::views).concat()
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            atoms: self.atoms.slice_rows(rows.clone(), self.stride),
            scores: self.scores.slice_rows(rows.clone(), self.stride),
            counts: self.counts.slice(rows),
            stride: self.stride,
        }
    }
}
