//! Checkpoints: a run's whole state, as safetensors. `docs/file-formats.md` describes the format.

mod calls;
mod contents;
mod in_memory;
mod load;
mod manifest;
#[cfg(not(target_family = "wasm"))]
mod on_disk;
mod save;

pub(crate) use contents::Contents;
pub use in_memory::Checkpoint;
#[cfg(not(target_family = "wasm"))]
pub use on_disk::CheckpointFile;
