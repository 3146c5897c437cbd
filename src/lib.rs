//! The two hot loops of training, on any GPU that wgpu reaches and on SIMD CPUs:
//!
//! - an [`Optimizer`] takes one fused step over all the tensors of a model's [`Params`];
//! - a [`Scorer`] finds each row's exact best atoms in a [`Dictionary`], without ever holding the
//!   matrix of scores.
//!
//! Both run on an [`Engine`]. A [`Trainer`] joins them to fit a sparse [`Autoencoder`].
//!
//! ```
//! use wgfuse::{AdamW, Dictionary, Engine, Matrix, Optimizer, Params, Scorer};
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
//! let best = Scorer::by_magnitude(2).search(&dictionary, Matrix::new(&[1.0, 1.0], 2)?)?;
//! assert!(best.row(0).eq([(1, -3.0), (2, 2.0)]));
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
//! | `cli` | the `wgfuse` command |
//! | `io` | all that reads or writes a file: arrays, checkpoints, dictionaries, models, cases and the cache folder |
//! | `vulkan`, `dx12`, `metal`, `gles`, `webgpu` | wgpu's back ends of those names |
//! | `cuda` | the CUDA back end, which needs only a driver |
//! | `cudarc` | the same, with the CUDA version and linking left to another user of cudarc, such as candle |
//!
//! All but those two are on by default. With `io`, rules, [`LossScale`] and [`Precision`] implement
//! serde's traits. Those are the forms that checkpoints hold, so later versions will read them.

#![cfg_attr(
    target_family = "wasm",
    expect(clippy::arc_with_non_send_sync, reason = "wgpu's handles are not `Send` in a browser")
)]

// Each module imports only those above it.
mod error;

mod validate;

mod hardware;
mod numbers;
mod shader;

mod memory;
mod rules;

#[cfg(feature = "io")]
pub mod io;

mod search;
mod step;

mod backend;

mod engine;

mod tensor;

mod optim;
mod score;

mod train;

pub mod check;

#[cfg(test)]
mod imports;

#[cfg(feature = "cudarc")]
pub use cudarc;
pub use half;
pub use wgpu;

#[cfg(feature = "io")]
pub use crate::optim::Checkpoint;
#[cfg(all(feature = "io", not(target_family = "wasm")))]
pub use crate::optim::CheckpointFile;
pub use crate::{
    backend::{Readback, cpu::InstructionSet},
    engine::{Engine, EngineBuilder},
    error::{Error, Result},
    hardware::{BackendKind, Counters, KernelTime, ProductKernel, Profile},
    memory::Alignment,
    numbers::{Element, Matrix, Precision},
    optim::{
        ActiveRows, Advice, ArenaLayout, Edit, Layout, Optimizer, OptimizerBuilder, Params,
        ParamsBuilder, Report, RowSet, RowSource, Schedule, stateless,
    },
    rules::public::*,
    score::{
        Dictionary, DictionaryBuilder, Filter, Filtered, Routing, Scorer, SearchPlan,
        ShortlistBuffers, Tuning,
    },
    search::{Matches, Metric, Rank, Reason, Route, Selector, Shortlists, Statistics},
    step::LossScale,
    tensor::{BufferRange, Piece, Tensor},
    train::{Autoencoder, Encoder, Metrics, Trainer, TrainerBuilder},
};

/// Compiles and runs the examples of the README and the manual.
#[cfg(all(doctest, feature = "io"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/tutorial.md")]
#[doc = include_str!("../docs/optimizers.md")]
#[doc = include_str!("../docs/compact.md")]
#[doc = include_str!("../docs/prepared.md")]
#[doc = include_str!("../docs/platforms.md")]
#[doc = include_str!("../docs/scorer.md")]
#[doc = include_str!("../docs/collections.md")]
#[doc = include_str!("../docs/training.md")]
#[doc = include_str!("../docs/tuning.md")]
#[doc = include_str!("../docs/your-own-device.md")]
#[cfg_attr(feature = "cudarc", doc = include_str!("../docs/cuda.md"))]
struct Manual;
