//! Dictionaries, and the scorer that searches them.

mod barred;
mod builder;
mod dictionary;
mod edit;
#[cfg(feature = "io")]
mod file;
mod filter;
mod plan;
mod range;
mod record;
mod resident;
mod route;
mod routing;
mod scorer;
mod tuning;

pub use builder::DictionaryBuilder;
pub use dictionary::Dictionary;
pub use filter::{Filter, Filtered};
pub use plan::SearchPlan;
pub use record::ShortlistBuffers;
pub use routing::Routing;
pub use scorer::Scorer;
pub use tuning::Tuning;
