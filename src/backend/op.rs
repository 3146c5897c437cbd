//! The operations that move numbers about, as data.

use std::collections::HashMap;

use super::{Array, Backend, Buffer, MatrixView, Placement, View};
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

    pub fn into_ops<'a>(self) -> impl Iterator<Item = Op<'a>> {
        self.runs.into_iter().map(|[from, to]| Op::Copy { from: from.into(), to: to.into() })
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
