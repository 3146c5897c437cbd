//! The rows that `train`, `encode` and `features` work on: arrays' rows, or pictures' patches.

mod leaves;
mod outliers;
mod patches;
mod picture;
mod rows;
mod source;
mod spread;
mod survey;

pub use outliers::{drop_outliers, parse_factor};
pub use picture::Decoding;
pub use rows::Data;
pub use source::{DataNames, Source};
pub use spread::{Measures, Spread};
pub use survey::Survey;
