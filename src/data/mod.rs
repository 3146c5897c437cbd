//! Values on the host: what goes into a search, and what comes out.

mod backend_kind;
mod encoding;
mod kernel_time;
mod matrix;
mod packing;
mod precision;
mod random;
mod route;
mod selector;
mod shortlists;
mod statistics;

pub use backend_kind::BackendKind;
pub(crate) use encoding::{Encoding, Float};
pub use kernel_time::KernelTime;
pub(crate) use kernel_time::Totals;
pub use matrix::{Element, Matrix};
pub(crate) use packing::{
    BLOCK, BLOCK_WORDS, KNEE, NEAREST, NOISE_STRIDE, Packing, TOP_STEP, block_noise,
};
pub use precision::Precision;
pub use random::Random;
pub use route::{Reason, Route};
pub use selector::{Rank, Selector};
pub use shortlists::Shortlists;
pub use statistics::Statistics;

use crate::{Error, Result};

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

/// `range` in consecutive parts of `step`, the last perhaps shorter.
pub(crate) fn split(
    range: std::ops::Range<usize>,
    step: usize,
) -> impl ExactSizeIterator<Item = std::ops::Range<usize>> + Clone {
    let end = range.end;
    range.step_by(step).map(move |start| start..start.saturating_add(step).min(end))
}
