//! Numbers on the host, and the formats that they are stored in.

mod encoding;
mod matrix;
mod packing;
mod precision;
mod random;
pub(crate) mod shuffle;
mod unit;

pub(crate) use encoding::{Encoding, Scalar};
pub(crate) use matrix::precision_of;
pub use matrix::{Element, Matrix};
pub(crate) use packing::{
    BLOCK, BLOCK_WORDS, KNEE, NEAREST, NOISE_STRIDE, Packing, SLIGHT, TOP_STEP, block_noise,
    from_fixed, noise,
};
pub use precision::Precision;
pub use random::Random;
pub(crate) use unit::{largest_bits, unit_factors};
