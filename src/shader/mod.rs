//! What the host shares with its kernels: their source, and the layouts of their structs.

mod layout;
mod source;

#[cfg(all(test, feature = "cudarc"))]
pub(crate) use layout::Type;
pub(crate) use layout::{Field, Layout, Member, Shared, layout};
pub(crate) use source::wgsl;
#[cfg(target_family = "wasm")]
pub(crate) use source::without_comments;
