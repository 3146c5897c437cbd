//! Cuts a step into chunks: the work of one workgroup, or of one task on the CPU.

use std::ops::Range;

use crate::{memory::Extent, numbers::Packing};

/// The arrays that a step touches for one tensor, by index.
pub(crate) mod slot {
    pub const WEIGHTS: usize = 0;
    pub const GRADIENT: usize = 1;
    /// The rule's moments, in the order of `Rule::moments`.
    pub const MOMENTS: std::ops::Range<usize> = 2..2 + crate::rules::MAX_MOMENTS;
    /// Where LAMB leaves its raw update, if asked to. It has no third moment.
    pub const RAW_UPDATE: usize = 4;
    /// Where Muon's iteration leaves a tensor's direction. It is working memory, which tensors share.
    pub const DIRECTION: usize = RAW_UPDATE;
    pub const AVERAGE: usize = 5;
    /// Of the weights, in half precision.
    pub const COPY: usize = 6;
    /// For each weight, whether its average has begun: a bit, or a word where cuts fall inside blocks. A
    /// prepared step's caller begins its own averages, and has none.
    pub const BEGUN: usize = 7;
    pub const COUNT: usize = 8;
}

/// One value for each of a tensor's arrays that exists.
pub(crate) type Slots<T> = [Option<T>; slot::COUNT];

/// How each of a tensor's arrays is stored.
pub(crate) type Packings = [Packing; slot::COUNT];

/// Consecutive elements of one tensor, contiguous in each of its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub tensor: usize,
    /// The index in the tensor of the chunk's first element.
    pub first: usize,
    pub len: usize,
    /// The buffer and offset of that element in each array.
    pub places: Slots<(usize, usize)>,
    pub packings: Packings,
}

/// All the chunks of a step, tensor by tensor.
#[derive(Debug, Default)]
pub(crate) struct Chunks {
    pub chunks: Vec<Chunk>,
    /// Which of them each tensor has.
    pub tensors: Vec<Range<usize>>,
}

impl Chunks {
    /// Adds a tensor, whose arrays may be cut into pieces differently; between blocks, if any is packed.
    pub fn push(&mut self, mut arrays: Slots<Vec<Extent>>, packings: Packings, max_len: usize) {
        arrays.iter_mut().flatten().for_each(|pieces| pieces.reverse());
        let (tensor, start, mut first) = (self.tensors.len(), self.chunks.len(), 0);
        let room = |(pieces, packing): (&Option<Vec<Extent>>, Packing)| {
            Some(packing.room(pieces.as_ref()?.last()?.len))
        };
        while let Some(run) = arrays.iter().zip(packings).filter_map(room).min() {
            let len = run.min(max_len);
            let places =
                std::array::from_fn(|slot| take(arrays[slot].as_mut()?, packings[slot].words(len)));
            self.chunks.push(Chunk { tensor, first, len, places, packings });
            first += len;
        }
        self.tensors.push(start..self.chunks.len());
    }
}

/// Removes `len` words from the front of the last piece, and says where they were.
fn take(pieces: &mut Vec<Extent>, len: usize) -> Option<(usize, usize)> {
    let Extent { buffer, offset, len: left } = pieces.pop()?;
    if left > len {
        pieces.push(Extent { buffer, offset: offset + len, len: left - len });
    }
    Some((buffer, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_end_wherever_any_array_does() {
        let extent = |buffer, offset, len| Extent { buffer, offset, len };
        let weights = vec![extent(0, 8, 10), extent(1, 0, 3)];
        let gradient = vec![extent(2, 1, 13)];
        let mut plan = Chunks::default();
        plan.push(
            [Some(vec![]), Some(vec![]), None, None, None, None, None, None],
            Packings::default(),
            8,
        );
        plan.push(
            [Some(weights), Some(gradient), None, None, None, None, None, None],
            Packings::default(),
            8,
        );

        let found: Vec<_> =
            plan.chunks.iter().map(|c| (c.first, c.len, c.places[0], c.places[1])).collect();
        let expected = [
            (0, 8, Some((0, 8)), Some((2, 1))),
            (8, 2, Some((0, 16)), Some((2, 9))),
            (10, 3, Some((1, 0)), Some((2, 11))),
        ];
        assert_eq!(found, expected);
        assert_eq!(plan.tensors, [0..0, 0..3]);
    }
}
