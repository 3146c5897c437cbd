//! Plain data with no device in it: settings, their validation, and how work is cut up.
//!
//! Sizes and offsets count 32-bit words unless their name says bytes.

pub(crate) mod arena;
pub(crate) mod break_even;
pub(crate) mod chunks;
pub(crate) mod constants;
pub(crate) mod guard;
mod limits;
mod profile;
pub(crate) mod rule;
pub(crate) mod rules;
pub(crate) mod schedule;
pub(crate) mod segments;
pub(crate) mod tiles;
pub(crate) mod validate;

pub(crate) use limits::Limits;
pub use profile::{ProductKernel, Profile};
