//! Dictionaries: building, changing, filtering, saving and searching them.

mod barred;
mod builder;
mod dispatch;
mod edit;
#[cfg(feature = "io")]
mod file;
mod filter;
mod handle;
mod plan;
mod range;
mod record;
mod resident;
mod routing;
mod scorer;
mod tuning;

pub use builder::DictionaryBuilder;
pub use filter::{Filter, Filtered};
pub use handle::Dictionary;
pub use plan::SearchPlan;
pub use record::ShortlistBuffers;
pub use routing::Routing;
pub use scorer::Scorer;
pub use tuning::Tuning;
