//! Arrays in `.npy` and `.safetensors` files, as people save them.
//!
//! ```no_run
//! let file = wgfuse::io::ArrayFile::open("model.safetensors")?;
//! let atoms = file.get(Some("wte.weight"))?.matrix()?;
//! let dictionary = wgfuse::Dictionary::new(&wgfuse::Engine::auto()?, atoms)?;
//! # Ok::<(), wgfuse::Error>(())
//! ```

mod array;
#[cfg(not(target_family = "wasm"))]
mod atomic_file;
mod file;
mod npy;
mod safetensors;
#[cfg(not(target_family = "wasm"))]
mod sealed_file;

pub use array::Array;
// For the command, which is a crate of its own. It is no part of the API.
#[doc(hidden)]
#[cfg(not(target_family = "wasm"))]
pub use atomic_file::AtomicFile;
pub use file::ArrayFile;
pub(crate) use safetensors::{Stored, serialise};
#[cfg(not(target_family = "wasm"))]
pub(crate) use sealed_file::SealedFile;

use crate::numbers::Encoding;

/// One array of a file, as its header describes it. Its bytes are known to be there.
#[derive(Debug)]
struct Entry {
    shape: Vec<usize>,
    /// The file's own name for the type.
    dtype: String,
    /// `None` in an npy file.
    stored_as: Option<::safetensors::Dtype>,
    /// `None` for a type that is not floating point.
    encoding: Option<Encoding>,
    fortran_order: bool,
    bytes: std::ops::Range<usize>,
}

/// What a header says, or what is wrong with it.
type Parsed = Result<Header, String>;

#[derive(Debug, Default)]
struct Header {
    entries: std::collections::BTreeMap<String, Entry>,
    metadata: std::collections::HashMap<String, String>,
}

fn truncated(promised: impl std::fmt::Display, held: usize) -> String {
    format!("is truncated: its header promises {promised} bytes, and it holds {held}")
}
