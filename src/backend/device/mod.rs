//! The plans that the back ends with a device have in common.

pub(super) mod search;
pub(super) mod table;
pub(super) mod train;
