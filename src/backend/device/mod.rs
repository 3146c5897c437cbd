//! What the back ends with a device have in common: all of their planning.

pub(super) mod constants;
pub(super) mod matmul;
pub(crate) mod muon;
pub(super) mod rows;
pub(crate) mod search;
mod searches;
pub(super) mod step;
pub(super) mod table;
pub(super) mod train;
mod work;
mod worker;

pub(super) use searches::{Device, Searches};
pub(super) use work::{Planned, Work};
pub(super) use worker::Worker;
