//! The operations that move numbers about, as data.

use std::{collections::HashMap, ops::Range};

use super::{Array, Backend, Buffer, MatrixView, Multiply, Placement, View};
use crate::numbers::{BLOCK, Packing};

/// One operation. No dispatch of it reads from a buffer that it also writes to.
pub(crate) enum Op {
    Copy {
        from: Array,
        to: Array,
    },
    /// Unlike [`Backend::write`], it can be recorded.
    Write {
        to: View,
        words: Vec<u32>,
    },
    Convert(Convert),
    Fill(Fill),
    Gather(Gather),
    /// Unlike the others, it may write to a buffer that it reads.
    Multiply(Multiply),
    /// Writes each row at unit length.
    Normalise {
        from: MatrixView,
        to: MatrixView,
    },
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Copy { .. } => "copy",
            Self::Write { .. } => "write",
            Self::Convert(_) => "convert",
            Self::Fill(_) => "fill",
            Self::Gather(_) => "gather",
            Self::Multiply(_) => "matmul",
            Self::Normalise { .. } => "normalise",
        }
    }
}

/// Copies between the arrays of arenas. Neighbours in both go as one, with the padding between them.
pub(crate) struct Copies {
    /// A gap of fewer words than this holds no array.
    alignment: usize,
    runs: Vec<[View; 2]>,
    /// The last run into each buffer.
    last: HashMap<Buffer, usize>,
}

impl Copies {
    pub fn new(backend: &dyn Backend, placement: Placement) -> Self {
        let alignment = placement.alignment.words(&backend.limits());
        Self { alignment, runs: Vec::new(), last: HashMap::new() }
    }

    pub fn add(&mut self, from: &Array, to: &Array) {
        for next in from.zip(to, usize::MAX) {
            let run = self.last.get(&next[1].buffer).map(|&last| &mut self.runs[last]);
            let gap = |run: &[View; 2], side: usize| {
                let gap = next[side].offset.checked_sub(run[side].range().end)?;
                (next[side].buffer == run[side].buffer && gap < self.alignment).then_some(gap)
            };
            if let Some(run) = run
                && let Some(words) = gap(run, 0).filter(|&words| gap(run, 1) == Some(words))
            {
                run.iter_mut().for_each(|view| view.len += words + next[0].len);
            } else {
                self.last.insert(next[1].buffer.clone(), self.runs.len());
                self.runs.push(next);
            }
        }
    }

    pub fn into_ops(self) -> impl Iterator<Item = Op> {
        self.runs.into_iter().map(|[from, to]| Op::Copy { from: from.into(), to: to.into() })
    }
}

/// Copies `len` numbers, rounding to the nearest. If any array is packed, all are cut between blocks.
pub(crate) struct Convert {
    pub from: Array,
    pub to: Array,
    pub len: usize,
    /// A flag for each number, in bits or in words. Where it is set `to`, which is then f32, is kept.
    pub keep: Option<Array>,
}

impl Convert {
    pub fn new(from: &Array, to: &Array, len: usize) -> Self {
        Self { from: from.clone(), to: to.clone(), len, keep: None }
    }

    /// Runs of at most `most` numbers that are contiguous in every array: how many, and the views of
    /// `from`, `to` and `keep`. With no `keep`, the last is `from`'s again.
    pub fn runs(&self, most: usize) -> impl Iterator<Item = (usize, [View; 3])> {
        let arrays = [&self.from, &self.to, self.keep.as_ref().unwrap_or(&self.from)];
        let mut start = 0;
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

    /// The bits in each flag of `keep`, or 0.
    pub fn keep_bits(&self) -> u32 {
        self.keep.as_ref().map_or(0, |keep| keep.packing.bits() as u32)
    }
}

/// Sets some numbers to their bits in `word`, and changes no other. A block of bytes whose codes are
/// all set gets a top of 0, so there `numbers` must end with a block.
pub(crate) struct Fill {
    pub to: Array,
    pub word: u32,
    pub numbers: Range<usize>,
    /// If given, only those of them in rows of this width whose bits are set here.
    pub rows: Option<(usize, View)>,
}

impl Fill {
    /// Sets every word.
    pub fn words(to: &Array, word: u32) -> Self {
        Self { to: to.clone().packed(Packing::F32), word, numbers: 0..to.len(), rows: None }
    }

    /// Whether it sets every word to 0.
    pub fn is_clear(&self) -> bool {
        let is_whole = self.to.packing == Packing::F32 && self.numbers == (0..self.to.len());
        self.word == 0 && self.rows.is_none() && is_whole
    }

    /// The [parts](Array::parts) that it reaches, each with the first number to set, counted from its start.
    pub fn parts(&self, most_words: usize) -> impl Iterator<Item = (Range<usize>, usize, View)> {
        let parts = self.to.parts(self.numbers.end, most_words);
        parts.filter(|(part, _)| part.end > self.numbers.start).map(|(part, view)| {
            // Only whole blocks may be passed over.
            let before = self.numbers.start.saturating_sub(part.start);
            let passed = before - before % BLOCK;
            let view = view.slice(self.to.packing.words(passed)..view.len);
            (part.start + passed..part.end, before - passed, view)
        })
    }
}

/// Copies a row of `from` to each row of `to`. The two have the same packing, which is not of bytes.
pub(crate) struct Gather {
    pub from: Array,
    pub from_rows: usize,
    pub to: Array,
    /// Of `to`.
    pub width: usize,
    /// For each row of `to`, a word whose bits under `source_mask` give its row of `from`. If there
    /// is no such row, it is left as it is.
    pub sources: Array,
    pub source_mask: u32,
    /// If not given, each row is copied whole.
    pub columns: Option<Columns>,
}

/// Where the columns of a [`Gather`] come from.
#[derive(Clone)]
pub(crate) struct Columns {
    /// As for rows, but in one piece that a binding can reach.
    pub sources: Array,
    pub from_count: usize,
    /// The numbers in each column of a row.
    pub depth: usize,
}

/// A dispatch's share of a [`Gather`]: each view follows the numbers that it holds.
pub(crate) struct GatherPart {
    pub sources: (Range<usize>, View),
    pub from: (Range<usize>, View),
    pub to: (Range<usize>, View),
}

impl Gather {
    pub fn old_width(&self) -> usize {
        self.columns.as_ref().map_or(self.width, |columns| columns.from_count * columns.depth)
    }

    /// For kernels: the columns' sources, and their depth. That is 0 if there are none.
    pub fn column_sources(&self) -> (Option<&View>, usize) {
        self.columns.as_ref().map_or((None, 0), |it| (it.sources.views().first(), it.depth))
    }

    /// Any new part may draw on any old one, so each pair takes a dispatch.
    pub fn parts(&self, most_words: usize) -> Vec<GatherPart> {
        let (mut parts, width) = (Vec::new(), self.width);
        for to in self.to.parts(self.sources.len() * width, most_words) {
            let rows = to.0.start / width..to.0.end.div_ceil(width);
            for (held, view) in self.sources.slice(rows.clone()).parts(rows.len(), most_words) {
                let sources = (rows.start + held.start..rows.start + held.end, view);
                for from in self.from.parts(self.from_rows * self.old_width(), most_words) {
                    parts.push(GatherPart { sources: sources.clone(), from, to: to.clone() });
                }
            }
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{backend::reference::Reference, hardware::Limits, memory::Size};

    #[test]
    fn neighbours_are_copied_together() {
        let (backend, placement) =
            (Reference { limits: Limits::HOST, timer: Default::default() }, Placement::default());
        let sizes = [Size::of(&[5]); 100];
        let arena = || Array::arena(&backend, "", &sizes, placement).unwrap();
        let (mut from, to) = (arena(), arena());
        from.remove(40);
        let mut copies = Copies::new(&backend, placement);
        from.iter().zip(&to).for_each(|(from, to)| copies.add(from, to));
        assert_eq!(copies.into_ops().count(), 2);
    }
}
