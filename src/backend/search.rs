//! A search, as a back end sees it.

use std::{ops::Range, sync::Arc};

use wgpu::WasmNotSendSync;

use super::{Array, MatrixView, Op, Readback, Scratch, Target, View, host::Codes};
use crate::{
    Result,
    memory::split,
    plan::search::{
        Format, Workload, screen,
        tiles::{Request, Tiling},
    },
    results::{Rank, Statistics},
};

/// Searches one dictionary, and keeps whatever makes the next search of it cheaper: the screens'
/// copies, and a device's buffers and bind groups.
///
/// It keeps nothing that would keep the `passing` memory of a call alive.
pub(crate) trait Searcher: WasmNotSendSync {
    fn tiling(&self, atoms: &Atoms, work: &Workload, request: Request) -> Result<Tiling>;

    fn search(&self, batches: &[Search<'_>], passing: &[View], target: Target<'_>) -> Result<()>;

    /// As `search`, but gives the words of [`Results::views`], with no submit of the read's own. They
    /// come with those of the statistics that no plan can know.
    fn search_and_read(
        &self,
        batch: &Search<'_>,
        passing: &[View],
    ) -> Result<Readback<(Vec<u32>, Statistics)>>;

    /// About how many times as fast as the plain kernel its screen would do this search.
    fn screen_gain(&self, atoms: &Atoms, work: &Workload, request: Request) -> f32;

    /// Notes that some atoms have just been written, or added.
    fn refresh(&self, atoms: &Atoms, changed: Range<usize>) -> Result<()>;

    /// The CPU screen's copy, up to date, if this is the CPU and the atoms suit one.
    #[cfg_attr(not(feature = "io"), expect(dead_code, reason = "only files hold the codes"))]
    fn codes(&self, _atoms: &Atoms) -> Result<Option<Arc<Codes>>> {
        Ok(None)
    }

    /// Takes such a copy of the atoms as they are, if it has a use for one.
    #[cfg_attr(not(feature = "io"), expect(dead_code, reason = "only files hold the codes"))]
    fn adopt(&self, _codes: Codes) {}

    /// Working memory for one search's rows and results.
    fn take_scratch(&self) -> Scratch {
        Scratch::default()
    }

    /// Offers that to a later search.
    fn return_scratch(&self, _scratch: Scratch) {}

    /// Of its own copies of the atoms.
    fn bytes(&self) -> u64;
}

/// A dictionary in a back end's memory, as a search is to see it. Its arrays may have room for more
/// atoms than it has.
#[derive(Clone)]
pub(crate) struct Atoms {
    pub count: usize,
    pub format: Format,
    /// A row of words for each atom.
    pub records: MatrixView,
    pub bias: Option<Array>,
    /// Set for each atom that may not be chosen. It is in bits; or else in words, beside a subset
    /// that a device goes by instead.
    pub mask: Option<Array>,
    /// The dictionary's mask, in bits, without what one search's filter adds to it.
    pub own_mask: Option<Array>,
    /// The atoms that are not masked, so that the others can be passed by.
    pub subset: Option<Chosen>,
    /// What every merit must exceed.
    pub threshold: Option<f32>,
    /// What each atom's merit must exceed. They take the place of a mask.
    pub thresholds: Option<Array>,
    /// Whether a searcher may screen them.
    pub screen: bool,
    /// Whether the values follow a tensor, and so may change with no [`Searcher::refresh`].
    pub is_viewed: bool,
    pub is_bias_viewed: bool,
}

/// Some of a dictionary's atoms, in ascending order.
#[derive(Clone)]
pub(crate) enum Chosen {
    /// By a kernel, and so only on a device: for each atom and one past the last, how many of them
    /// come before it; and then their numbers.
    Counted(View),
    /// By the host: their numbers and, for a device, a copy of those.
    Listed(Arc<[u32]>, Option<View>),
}

impl Chosen {
    pub fn numbers(&self) -> Option<&[u32]> {
        if let Self::Listed(numbers, _) = self { Some(numbers) } else { None }
    }

    pub fn on_device(&self) -> Option<&View> {
        match self {
            Self::Counted(view) => Some(view),
            Self::Listed(_, view) => view.as_ref(),
        }
    }
}

impl Atoms {
    /// With nothing but their records, and no room to spare.
    pub fn new(format: Format, records: Array, count: usize) -> Self {
        Self {
            count,
            format,
            records: MatrixView::new(records, count, format.words()),
            bias: None,
            mask: None,
            own_mask: None,
            subset: None,
            threshold: None,
            thresholds: None,
            screen: true,
            is_viewed: false,
            is_bias_viewed: false,
        }
    }

    pub fn width(&self) -> usize {
        self.format.width
    }

    /// The atoms that the records have room for.
    pub fn capacity(&self) -> usize {
        self.records.rows()
    }

    /// How many a search walks: those that the host has listed, or else all.
    pub fn scored(&self) -> usize {
        self.subset.as_ref().and_then(Chosen::numbers).map_or(self.count, <[_]>::len)
    }

    /// Whether a searcher may screen them for shortlists of this length, and can.
    pub fn suit_a_screen(&self, top: usize) -> bool {
        self.screen && self.subset.is_none() && screen::suits(self.count, self.width(), top)
    }

    pub fn has_threshold(&self) -> bool {
        self.threshold.is_some() || self.thresholds.is_some()
    }

    /// The records, and whatever else it has for each atom.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        [&self.bias, &self.mask, &self.thresholds]
            .into_iter()
            .flatten()
            .chain([&self.records.array])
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

impl<'a> Search<'a> {
    /// The batches of a search by value, for rows and results that are in the back end's memory.
    pub fn batches(
        searcher: &dyn Searcher,
        atoms: &'a Atoms,
        rows: &View,
        results: &Results,
    ) -> Result<Vec<Self>> {
        let rows = MatrixView::new(rows.clone(), results.counts.len(), atoms.width());
        let (width, top) = (atoms.width(), results.stride);
        let work = Workload { rows: rows.rows(), atoms: atoms.count, width, top };
        let tiling = searcher.tiling(atoms, &work, Request::for_top(top))?;
        let batch = |part: Range<usize>| {
            let (rows, results) = (rows.slice(part.clone()), results.slice(part));
            Self { before: Vec::new(), atoms, rows, rank: Rank::Value, tiling, results }
        };
        Ok(split(0..work.rows, tiling.batch).map(batch).collect())
    }

    /// The most atoms that a row can get.
    pub fn top(&self) -> usize {
        self.results.stride.min(self.atoms.scored())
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
    pub fn new([atoms, scores, counts]: [View; 3], stride: usize) -> Self {
        Self { atoms: atoms.into(), scores: scores.into(), counts: counts.into(), stride }
    }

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
