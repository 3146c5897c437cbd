//! What the entry `wgfuse/search` leaves out.

mod autoencoder;
mod check;
mod gradients;
mod matmul;
mod open;
mod optimizer;
mod options;
mod params;
mod prepared;
mod rows;
mod trainer;
