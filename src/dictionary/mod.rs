//! Dictionaries: building, changing, filtering, saving and searching them.

mod barred;
mod builder;
mod dispatch;
mod each_row;
mod edit;
#[cfg(feature = "io")]
mod file;
mod filter;
mod handle;
mod id_map;
mod ids;
mod narrowing;
mod plan;
mod range;
mod record;
mod resident;
mod routing;
mod row_lists;
mod scorer;
mod tuning;

pub use builder::DictionaryBuilder;
pub use filter::{Filter, Filtered, Key};
pub use handle::Dictionary;
pub use plan::SearchPlan;
pub use record::ShortlistBuffers;
pub use routing::Routing;
pub use scorer::Scorer;
pub use tuning::Tuning;
