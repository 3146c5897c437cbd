//! A model's tensors, and the optimizer that steps them.

mod access;
mod active_rows;
mod builder;
#[cfg(feature = "io")]
mod checkpoint;
mod edit;
mod layout;
mod model;
mod params;
mod report;
mod reset;
mod reshape;
mod scatter;
mod schedule;
mod settings;
mod sources;
mod state;
pub mod stateless;
mod stepping;
mod whole;

pub use active_rows::ActiveRows;
pub use builder::OptimizerBuilder;
#[cfg(feature = "io")]
pub use checkpoint::Checkpoint;
#[cfg(all(feature = "io", not(target_family = "wasm")))]
pub use checkpoint::CheckpointFile;
#[cfg(feature = "io")]
pub(crate) use checkpoint::Contents;
pub use edit::{Edit, RowSource};
pub use layout::{Advice, ArenaLayout, Layout};
pub use params::{Params, ParamsBuilder};
pub use report::Report;
pub use reset::RowSet;
pub use scatter::scatter_wgsl;
pub use schedule::{Decay, Schedule};
pub use stepping::Optimizer;
pub use whole::{Offsets, Whole};
