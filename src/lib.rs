//! The two hot loops of training, on GPUs through wgpu and on SIMD CPUs:
//!
//! - an [`Optimizer`] takes one fused step over all the tensors of a model's [`Params`];
//! - a [`Dictionary`] finds each row's exact best atoms, without ever holding the matrix of scores.
//!
//! Both run on an [`Engine`]. A [`Trainer`] joins them to fit a sparse [`Autoencoder`].
//!
//! ```
//! use wgfuse::{AdamW, Dictionary, Engine, Matrix, Optimizer, Params};
//!
//! let engine = Engine::auto()?;
//!
//! let mut params = Params::builder().add("w", [2, 2]).add("b", [2]).build(&engine)?;
//! let mut adamw = Optimizer::builder(AdamW::new(1e-3)).clip_norm(1.0).build(&params)?;
//! params.gradient("b")?.write(&[0.5, -0.5])?;
//! adamw.step(&mut params)?;
//! assert!(params.weights("b")?.read().wait()?[0] < 0.0);
//!
//! let dictionary = Dictionary::new(&engine, Matrix::new(&[1.0, 0.0, 0.0, -3.0, 1.0, 1.0], 2)?)?;
//! let best = dictionary.search(Matrix::new(&[1.0, 1.0], 2)?, 2)?;
//! assert!(best.row(0).eq([(2, 2.0), (0, 1.0)]));
//! # Ok::<(), wgfuse::Error>(())
//! ```
//!
//! # Conventions
//!
//! B rows are scored against K atoms, all P wide, and each row keeps its top s. A call that blocks
//! exists only on native targets, and has a form for everywhere: an `_async` one, or one that
//! returns a [`Readback`], as all that read from a device do. Bad input is an [`Error`] that changes nothing.
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `io` | all that reads or writes a file: arrays, checkpoints, dictionaries, models, training runs, cases and the cache folder |
//! | `vulkan`, `dx12`, `metal`, `gles`, `webgpu` | wgpu's back ends of those names |
//! | `pictures` | PNG and JPEG files as training data |
//! | `cuda` | the CUDA back end, which needs only a driver |
//! | `cudarc` | the same, with the CUDA version and linking left to another user of cudarc, such as candle |
//!
//! All but those three are on by default. With `io`, rules, [`LossScale`] and [`Precision`] implement
//! serde's traits. Those are the forms that checkpoints hold, so later versions will read them.

#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]
#![cfg_attr(
    target_family = "wasm",
    expect(clippy::arc_with_non_send_sync, reason = "wgpu's handles are not `Send` in a browser")
)]

// Each module imports only those above it.
mod error;

mod sort;
mod validate;

mod hardware;
mod numbers;
mod shader;

mod memory;
mod rules;

#[cfg(feature = "io")]
pub mod io;

mod results;

mod plan;

mod backend;

mod engine;

mod tensor;

mod dictionary;
mod matmul;
mod optimizer;

mod autoencoder;

#[cfg(all(feature = "io", not(target_family = "wasm")))]
pub mod run;

pub mod check;

#[cfg(test)]
mod imports;

#[cfg(feature = "cudarc")]
pub use cudarc;
pub use half;
pub use wgpu;

#[cfg(all(feature = "io", not(target_family = "wasm")))]
pub use crate::optimizer::CheckpointFile;
#[cfg(feature = "io")]
pub use crate::{autoencoder::ModelFormat, optimizer::Checkpoint};
pub use crate::{
    autoencoder::{
        Architecture, Autoencoder, Encoder, Evaluation, Guard, Metrics, Trainer, TrainerBuilder,
        Verdict,
    },
    backend::{
        Readback,
        cpu::{InstructionSet, Threads, with_threads},
    },
    dictionary::{
        Dictionary, DictionaryBuilder, Filter, Filtered, Key, Routing, Scorer, SearchPlan,
        ShortlistBuffers, Tuning,
    },
    engine::{Engine, EngineBuilder},
    error::{Error, Limit, Result},
    hardware::{BackendKind, Counters, KernelTime, ProductKernel, Profile},
    matmul::{Matmul, MatmulBuilder},
    memory::Alignment,
    numbers::{Element, Matrix, Precision},
    optimizer::{
        ActiveRows, Advice, ArenaLayout, Decay, Edit, Layout, Offsets, Optimizer, OptimizerBuilder,
        Params, ParamsBuilder, Report, RowSet, RowSource, Schedule, Whole, scatter_wgsl, stateless,
    },
    plan::{search::Metric, step::LossScale},
    results::{Matches, Rank, Reason, Route, Selector, Shortlists, Statistics},
    rules::{AdjustLr, HigherRank, NsCoefficients, public::*},
    tensor::{BufferRange, Piece, Tensor},
};

/// Compiles and runs the examples of the README and the manual.
#[cfg(all(doctest, feature = "io"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/tutorial.md")]
#[doc = include_str!("../docs/optimizers.md")]
#[doc = include_str!("../docs/compact.md")]
#[doc = include_str!("../docs/prepared.md")]
#[doc = include_str!("../docs/platforms.md")]
#[doc = include_str!("../docs/search.md")]
#[doc = include_str!("../docs/collections.md")]
#[doc = include_str!("../docs/autoencoders.md")]
#[doc = include_str!("../docs/tuning.md")]
#[doc = include_str!("../docs/your-own-device.md")]
#[doc = include_str!("../docs/neural-field.md")]
#[cfg_attr(feature = "cudarc", doc = include_str!("../docs/cuda.md"))]
struct Manual;
