//! A search as plain data: where it runs, how its work is cut up, and its results.

mod break_even;
mod format;
mod matches;
mod route;
pub(crate) mod screen;
mod selector;
mod shortlists;
mod statistics;
pub(crate) mod tiles;

pub(crate) use break_even::{DeviceKind, Rates};
pub(crate) use format::Format;
pub use format::Metric;
pub use matches::Matches;
pub use route::{Reason, Route};
pub(crate) use screen::Screen;
pub use selector::{Rank, Selector};
pub use shortlists::Shortlists;
pub use statistics::Statistics;
