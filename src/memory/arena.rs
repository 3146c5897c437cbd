//! Packs tensors into as few buffers as bindings allow.

use super::split;
use crate::{
    Error, Result,
    hardware::Limits,
    numbers::{BLOCK, Packing},
};

/// What each tensor's first byte is a multiple of, in every arena.
///
/// On a GPU, the device's own offset alignment applies if it is larger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Alignment {
    /// 16 bytes: the least padding.
    Vector,
    /// 64 bytes: no two tensors share a cache line.
    #[default]
    CacheLine,
    /// 4,096 bytes: no two tensors share a page.
    Page,
}

impl Alignment {
    /// The alignment in bytes.
    pub fn bytes(self) -> usize {
        match self {
            Self::Vector => 16,
            Self::CacheLine => 64,
            Self::Page => 4096,
        }
    }

    /// What it comes to on a back end.
    pub(crate) fn words(self, limits: &Limits) -> usize {
        limits.alignment.max(self.bytes() / 4)
    }
}

/// A run of words in one of a list of buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub buffer: usize,
    pub offset: usize,
    pub len: usize,
}

/// What packing needs to know of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    pub len: usize,
    /// Elements in a row: all that share a first index.
    pub width: usize,
    pub packing: Packing,
}

impl Size {
    pub fn of(shape: &[usize]) -> Self {
        let (len, width) = (shape.iter().product(), shape.iter().skip(1).product());
        Self { len, width, packing: Packing::F32 }
    }

    pub fn packed(self, packing: Packing) -> Self {
        Self { packing, ..self }
    }

    pub fn bytes(self) -> u128 {
        4 * self.packing.words(self.len) as u128
    }
}

/// Where tensors lie.
#[derive(Debug, Default)]
pub(crate) struct Arena {
    /// Each buffer's length, a multiple of 4 so that a tensor's last vector can be loaded whole.
    pub buffers: Vec<usize>,
    /// Each tensor's pieces. Offsets ascend within a buffer.
    pub tensors: Vec<Vec<Extent>>,
}

impl Arena {
    /// More than any machine holds; refusing it here keeps an absurd shape from looping for ever.
    pub const MAX_WORDS: u64 = 1 << 38;

    pub fn pack(sizes: &[Size], alignment: Alignment, limits: &Limits) -> Result<Self> {
        let words = sizes.iter().fold(0_u64, |sum, size| sum.saturating_add(size.len as u64));
        if words > Self::MAX_WORDS {
            return Err(Error::OutOfMemory(format!("{words} elements are over 1 TiB")));
        }
        let alignment = alignment.words(limits);
        let mut arena = Self::default();
        for &size in sizes {
            let pieces = split(0..size.len, piece_len(size, limits.binding));
            let pieces = pieces.map(|piece| size.packing.words(piece.len()));
            let pieces = pieces.map(|words| arena.place(words, alignment, limits)).collect();
            arena.tensors.push(pieces);
        }
        Ok(arena)
    }

    fn place(&mut self, len: usize, alignment: usize, limits: &Limits) -> Extent {
        let next = self.buffers.last().map(|used| used.next_multiple_of(alignment));
        let offset = next.filter(|offset| offset + len <= limits.binding).unwrap_or_else(|| {
            self.buffers.push(0);
            0
        });
        let buffer = self.buffers.len() - 1;
        self.buffers[buffer] = offset + len.next_multiple_of(4);
        Extent { buffer, offset, len }
    }
}

/// The elements in each piece but the last. As far as a binding allows, cuts are between rows and
/// also between blocks, or at least vectors. A packed array's are always between blocks.
fn piece_len(size: Size, binding: usize) -> usize {
    let room = size.packing.room(binding);
    if size.len <= room {
        return room;
    }
    let rows_of = |multiple: usize| {
        size.width.saturating_mul(multiple >> size.width.trailing_zeros().min(multiple.ilog2()))
    };
    let multiples: &[_] = if size.packing.is_packed() { &[BLOCK] } else { &[BLOCK, 4, 1] };
    let unit = multiples.iter().map(|&multiple| rows_of(multiple)).find(|&unit| unit <= room);
    room / unit.unwrap_or(BLOCK) * unit.unwrap_or(BLOCK)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMITS: Limits = Limits { binding: 100, alignment: 8, workgroups: 1 };

    proptest! {
        #[test]
        fn pieces_are_aligned_apart_and_cut_between_rows(
            shapes in prop::collection::vec((0..40_usize, 0..130_usize), 0..12),
        ) {
            let sizes: Vec<_> = shapes.iter().map(|&(rows, width)| Size::of(&[rows, width])).collect();
            let arena = Arena::pack(&sizes, Alignment::Vector, &LIMITS).unwrap();
            let mut free = (0, 0);
            for (size, pieces) in sizes.iter().zip(&arena.tensors) {
                prop_assert_eq!(pieces.iter().map(|piece| piece.len).sum::<usize>(), size.len);
                prop_assert!(size.len > 100 || pieces.len() == usize::from(size.len > 0));
                for piece in pieces {
                    prop_assert!(piece.offset % 8 == 0 && (piece.buffer, piece.offset) >= free);
                    prop_assert!(size.width > 100 || piece.len % size.width == 0);
                    free = (piece.buffer, piece.offset + piece.len);
                    prop_assert!(free.1 <= arena.buffers[piece.buffer]);
                }
            }
            prop_assert!(arena.buffers.iter().all(|len| len % 4 == 0 && (1..=100).contains(len)));
        }
    }
}
