//! A dictionary in a safetensors file. `docs/file-formats.md` describes it.

mod manifest;
mod metadata;
mod open;
mod save;
mod storage;
