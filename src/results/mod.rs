//! What a search gives back, and how it ranks scores.

pub(crate) mod batch_top;
mod matches;
mod route;
mod selector;
mod shortlists;
mod statistics;

pub use matches::Matches;
pub use route::{Reason, Route};
pub use selector::{Rank, Selector};
pub use shortlists::Shortlists;
pub use statistics::Statistics;
