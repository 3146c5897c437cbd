//! Sizes and shapes, and where tensors lie in buffers.
//!
//! Here and in all that builds on it, sizes and offsets count 32-bit words unless their name says
//! bytes.

mod arena;
#[cfg(not(target_family = "wasm"))]
mod room;

pub use arena::Alignment;
pub(crate) use arena::{Arena, Extent, Size};
#[cfg(not(target_family = "wasm"))]
pub(crate) use room::require_room;

use crate::{Error, Result};

/// A web page is refused an allocation that does not fit, so it needs no check beforehand.
#[cfg(target_family = "wasm")]
pub(crate) fn require_room(_: &dyn std::fmt::Display, _: u128, _: u128) -> Result<()> {
    Ok(())
}

/// A tensor as a matrix, with a row for each first index. A scalar is one row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub rows: usize,
    pub width: usize,
}

impl Shape {
    /// The most rows or columns for work that picks rows, whose arithmetic on a device is in 32 bits.
    pub const MAX_EXTENT: usize = 1 << 30;

    pub fn of(dimensions: &[usize]) -> Self {
        let (&rows, rest) = dimensions.split_first().unwrap_or((&1, &[]));
        Self { rows, width: rest.iter().product() }
    }

    pub fn len(self) -> usize {
        self.rows * self.width
    }
}

/// A vector of zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        Error::OutOfMemory(format!(
            "the host refused {} bytes",
            len as u128 * size_of::<T>() as u128
        ))
    })
}

/// The elements of a tensor of this shape, unless their bytes overflow an address.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    // Zeros count as ones here, so that no part of an accepted shape can overflow either.
    let bytes = shape.iter().try_fold(8_usize, |bytes, &len| bytes.checked_mul(len.max(1)));
    bytes.map(|_| shape.iter().product())
}

/// The capacity that holds `needed` items of so many words each, given the present one. Growing by
/// a share of it keeps the cost of many small steps in proportion to their sum.
pub(crate) fn grown(capacity: usize, needed: usize, words_each: usize) -> usize {
    const LEAST_WORDS: usize = 1 << 14;
    match capacity {
        0 => needed,
        _ if needed <= capacity => capacity,
        _ => needed.max(capacity + (capacity / 4).max(LEAST_WORDS / words_each)),
    }
}

/// `range` in consecutive parts of `step`, the last perhaps shorter.
pub(crate) fn split(
    range: std::ops::Range<usize>,
    step: usize,
) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> + Clone {
    let end = range.end;
    range.step_by(step).map(move |start| start..start.saturating_add(step).min(end))
}
