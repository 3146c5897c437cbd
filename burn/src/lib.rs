#![doc = include_str!("../README.md")]
#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]

// Each module imports only those above it.
mod error;

mod gpu;

mod array;

mod memory;
mod parameters;
mod replace;

mod transfer;

mod optimizer;

pub use wgfuse;

pub use crate::{
    error::{Error, Result},
    gpu::Gpu,
    optimizer::FusedOptimizer,
    parameters::names,
};
