//! An optimizer step as plain data: its settings, its guard, its rows, and how its work is cut up.

mod chunks;
mod guard;
mod lookup;
pub(crate) mod muon;
pub(crate) mod segments;
mod settings;

pub(crate) use chunks::{Chunk, Chunks, Packings, Slots, slot};
pub use guard::LossScale;
pub(crate) use guard::{Guard, GuardConstants, GuardState};
pub(crate) use lookup::{Lookup, row_bits};
pub(crate) use settings::{Group, GroupIndex, Settings};
