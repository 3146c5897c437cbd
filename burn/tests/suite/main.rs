//! The crate as its users call it. Every test needs an adapter, and fails without one.

mod common;

mod errors;
mod layouts;
mod models;
mod ordering;
mod state;
mod training;
