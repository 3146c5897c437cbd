//! The rows that a model is trained or scored on: arrays' rows, or pictures' patches.

#[cfg(feature = "pictures")]
mod leaves;
mod outliers;
mod patches;
#[cfg(feature = "pictures")]
mod picture;
mod rows;
mod source;
mod survey;

pub(super) use outliers::{drop_outliers, norm, require_factor};
pub(super) use patches::{Cut, Decoding};
pub(super) use rows::Rows;
pub use source::Data;
pub(super) use survey::Survey;
