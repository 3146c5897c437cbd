//! How a search is cut up, how its atoms are stored, and whether a screen or a device pays.

mod break_even;
mod format;
pub(crate) mod host;
pub(crate) mod screen;
pub(crate) mod tiles;
mod workload;

pub(crate) use break_even::{DeviceKind, Rates};
pub(crate) use format::Format;
pub use format::Metric;
pub(crate) use screen::Screen;
pub(crate) use workload::Workload;
