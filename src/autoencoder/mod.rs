//! Sparse autoencoders, and the trainer that joins the scorer and the optimizer to fit one.

mod builder;
#[cfg(feature = "io")]
mod checkpoint;
#[cfg(feature = "io")]
mod config;
#[cfg(feature = "io")]
mod course;
mod encoder;
pub(crate) mod evaluation;
#[cfg(feature = "io")]
mod files;
#[cfg(all(feature = "io", not(target_family = "wasm")))]
mod folder;
#[cfg(feature = "io")]
mod gemma_scope;
pub(crate) mod guard;
mod metrics;
mod model;
#[cfg(all(feature = "io", not(target_family = "wasm")))]
mod restart;
mod settings;
pub(crate) mod spread;
mod start;
mod threshold;
mod trainer;
mod transcoder;
mod vectors;

pub use builder::TrainerBuilder;
#[cfg(feature = "io")]
pub use config::ModelFormat;
#[cfg(all(feature = "io", not(target_family = "wasm")))]
pub(crate) use course::RUN_NOTE;
pub use encoder::Encoder;
pub use evaluation::Evaluation;
pub use guard::{Guard, Verdict};
pub use metrics::Metrics;
pub use model::Autoencoder;
pub use settings::Architecture;
pub use trainer::Trainer;

/// The tensors' names, which are sparsify's.
const ENCODER: &str = "encoder.weight";
const ENCODER_BIAS: &str = "encoder.bias";
const DECODER: &str = "W_dec";
const DECODER_BIAS: &str = "b_dec";
const LAYERS: [&str; 4] = [ENCODER, ENCODER_BIAS, DECODER, DECODER_BIAS];
/// Frozen tensors beside them, so that a checkpoint holds them too.
const PATIENCE: &str = "patience";
/// Without this one, the decoder's rows have length 1.
const LENGTHS: &str = "lengths";
/// Without this one, the optimizer sees the biases as they are.
const UNIT: &str = "unit";
/// Only BatchTopK has this one: some of the latest batches' rows, to set its model's threshold by.
const RECENT: &str = "recent";
