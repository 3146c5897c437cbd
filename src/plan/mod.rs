//! Work as plain data, which every back end carries out alike.

pub(crate) mod matmul;
pub(crate) mod search;
pub(crate) mod step;
