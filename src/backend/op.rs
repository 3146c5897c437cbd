//! The operations that move numbers about, as data.

use super::{Array, MatrixView, View};
use crate::numbers::BLOCK;

/// One operation. No dispatch of it reads from a buffer that it also writes to.
pub(crate) enum Op<'a> {
    Copy {
        from: Array,
        to: Array,
    },
    Convert(Convert),
    Gather(Gather<'a>),
    /// Writes each row at unit length.
    Normalise {
        from: MatrixView,
        to: MatrixView,
    },
}

impl Op<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Copy { .. } => "copy",
            Self::Convert(_) => "convert",
            Self::Gather(_) => "gather",
            Self::Normalise { .. } => "normalise",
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
