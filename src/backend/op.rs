//! Work for a back end, as data.

use std::{ops::Range, sync::atomic::AtomicU64};

use super::{Array, Pass, View, cpu::ScreenCache};
use crate::{
    numbers::BLOCK,
    search::{Rank, tiles::Tiling},
};

/// One operation. No dispatch of it reads from a buffer that it also writes to.
pub(crate) enum Op<'a> {
    Copy {
        from: Array,
        to: Array,
    },
    Convert(Convert),
    Gather(Gather<'a>),
    /// Writes each vector of `width` words at unit length.
    Normalise {
        from: Array,
        to: Array,
        width: usize,
    },
    /// Notes that some atoms have just been written, for a back end that derives data from them.
    Refresh {
        atoms: &'a Atoms,
        changed: Range<usize>,
    },
    Search(Search<'a>),
    /// Writes a pass's centred rows.
    Centre(&'a Pass),
    /// Writes the gradients and the tally, given the picks and the count of dead atoms. Where the
    /// batch has no variance, each gradient gets a NaN.
    Backward(&'a Pass),
    /// Unless the step was skipped, restores the decoder's unit rows and moves each atom's patience.
    NormaliseDecoder(&'a Pass),
    /// Counts into a tally the atoms that are out of patience. A device also lists them, as an
    /// [`Atoms::subset`].
    CountDead {
        patience: &'a View,
        tally: &'a View,
        subset: &'a View,
    },
}

impl Op<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Copy { .. } => "copy",
            Self::Convert(_) => "convert",
            Self::Gather(_) => "gather",
            Self::Normalise { .. } => "normalise",
            Self::Refresh { .. } => "quantise",
            Self::Search(_) => "search",
            Self::Centre(_) => "centre",
            Self::Backward(_) => "backward",
            Self::NormaliseDecoder(_) => "normalise_decoder",
            Self::CountDead { .. } => "count_dead",
        }
    }
}

/// Copies `len` numbers between arrays that are cut between blocks, rounding to the nearest.
pub(crate) struct Convert {
    pub from: Array,
    pub to: Array,
    pub len: usize,
}

impl Convert {
    /// Runs of at most `most` numbers that are contiguous in both: how many, and their two views.
    pub fn runs(&self, most: usize) -> impl Iterator<Item = (usize, [View; 2])> {
        let (arrays, mut start) = ([&self.from, &self.to], 0);
        std::iter::from_fn(move || {
            let left = self.len.checked_sub(start).filter(|&left| left > 0)?;
            let runs =
                arrays.map(|array| (array.packing, array.run_from(array.packing.words(start))));
            let rooms = runs.iter().map(|(packing, run)| packing.room(run.len));
            let len = rooms.fold(left.min(most / BLOCK * BLOCK), usize::min);
            start += len;
            Some((len, runs.map(|(packing, run)| run.slice(0..packing.words(len)))))
        })
    }
}

/// Copies row `sources[i]` of `from` to row `i` of `to`.
pub(crate) struct Gather<'a> {
    pub from: Array,
    pub to: Array,
    pub width: usize,
    pub sources: &'a [u32],
}

impl Gather<'_> {
    /// The source of a row that is to be left as it is.
    pub const NONE: u32 = u32::MAX;
}

/// A dictionary in a back end's memory.
pub(crate) struct Atoms {
    /// Cut only between atoms.
    pub values: Array,
    pub count: usize,
    pub width: usize,
    pub bias: Option<Array>,
    /// A word for each atom, not 0 where it is masked.
    pub mask: Option<Array>,
    /// The atoms that the mask allows, so that a device can pass the others by: for each atom and
    /// one past the last, how many of them come before it; and then their numbers, ascending.
    pub subset: Option<View>,
    /// `None` if the caller turned screening off.
    pub screen: Option<ScreenCache>,
}

/// Finds the shortlists of one batch of rows.
pub(crate) struct Search<'a> {
    pub atoms: &'a Atoms,
    /// In one piece, of at least one row and at most the tiling's batch.
    pub rows: Array,
    pub rank: Rank,
    pub tiling: Tiling,
    pub results: Results,
    /// Gains the number of scores that were ruled out without being computed.
    pub screened: &'a AtomicU64,
}

impl Search<'_> {
    pub fn row_count(&self) -> usize {
        self.rows.len() / self.atoms.width
    }

    /// The most atoms that a row can get.
    pub fn top(&self) -> usize {
        self.results.stride.min(self.atoms.count)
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
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            atoms: self.atoms.slice_rows(rows.clone(), self.stride),
            scores: self.scores.slice_rows(rows.clone(), self.stride),
            counts: self.counts.slice(rows),
            stride: self.stride,
        }
    }
}
