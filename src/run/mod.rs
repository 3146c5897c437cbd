//! A whole training run: from rows in files, to a folder with a model that can be resumed and scored.
//!
//! A [`Stream`] trains on batches that the caller hands over instead.
//!
//! ```
//! use std::ops::ControlFlow::Continue;
//! use wgfuse::{Engine, Matrix, check::Random, run::{Data, Folder, Run, Settings}};
//!
//! # let temporary = tempfile::tempdir().unwrap();
//! # let path = temporary.path();
//! let values = Random::new(0).normal(500 * 8);
//! let data = Data::from(Matrix::new(&values, 8)?); // or Data::open(["activations"])?
//! let mut settings = Settings::default();
//! (settings.top, settings.steps) = (Some(4), Some(50));
//! let run = Run::new(Folder::vacant(path)?, data).settings(settings);
//! assert!(run.fit(&Engine::auto()?, |_| Continue(()))?.fvu < 0.5);
//! # Ok::<(), wgfuse::Error>(())
//! ```

mod batches;
mod data;
mod evaluation;
mod event;
mod features;
mod folder;
mod history;
mod judge;
mod recipe;
mod start;
mod stream;
mod training;
mod validation;
mod watch;

pub use data::Data;
pub use event::{Event, Warning};
pub use features::Feature;
pub use folder::Folder;
pub use history::Point;
pub use recipe::Settings;
pub use start::Run;
pub use stream::Stream;
pub use training::Summary;

const CHECKPOINT: &str = "checkpoint.safetensors";
const METRICS: &str = "metrics.jsonl";

/// The files that a run's folder may have. The command draws the last two.
pub const FILES: [&str; 7] = [
    CHECKPOINT,
    "sae.safetensors",
    "sae_weights.safetensors",
    "cfg.json",
    METRICS,
    "atoms.png",
    "curves.svg",
];
