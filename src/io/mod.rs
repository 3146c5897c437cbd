//! Arrays in `.npy`, `.npz`, `.safetensors` and `.fvecs` files, as people save them.
//!
//! ```no_run
//! let file = wgfuse::io::ArrayFile::open("model.safetensors")?;
//! let atoms = file.get(Some("wte.weight"))?.matrix()?;
//! let dictionary = wgfuse::Dictionary::new(&wgfuse::Engine::auto()?, atoms)?;
//! # Ok::<(), wgfuse::Error>(())
//! ```

#[cfg(not(target_family = "wasm"))]
mod access;
mod array;
#[cfg(not(target_family = "wasm"))]
mod atomic_file;
mod bytes;
mod checksum;
mod file;
mod fvecs;
mod header;
#[cfg(not(target_family = "wasm"))]
mod id_array;
mod layout;
mod npy;
#[cfg(not(target_family = "wasm"))]
mod npz;
#[cfg(not(target_family = "wasm"))]
mod on_disk;
#[cfg(not(target_family = "wasm"))]
mod reader;
mod safetensors;
#[cfg(not(target_family = "wasm"))]
mod sealed_file;
#[cfg(not(target_family = "wasm"))]
mod shards;
mod storage;
#[cfg(not(target_family = "wasm"))]
mod temporary;
mod writer;

#[cfg(not(target_family = "wasm"))]
pub(crate) use access::Spill;
pub use array::Array;
// For the command, which is a crate of its own. It is no part of the API.
#[doc(hidden)]
#[cfg(not(target_family = "wasm"))]
pub use atomic_file::AtomicFile;
pub(crate) use checksum::Checksum;
pub use file::ArrayFile;
pub(crate) use header::{DICTIONARY, Header};
#[cfg(not(target_family = "wasm"))]
pub use id_array::IdArray;
#[cfg(not(target_family = "wasm"))]
pub(crate) use on_disk::OnDisk;
#[cfg(not(target_family = "wasm"))]
pub use reader::ArrayReader;
#[cfg(not(target_family = "wasm"))]
pub(crate) use reader::split_name;
#[cfg(not(target_family = "wasm"))]
pub(crate) use sealed_file::SealedFile;
pub(crate) use storage::{ReadAt, WriteAt};
pub(crate) use writer::{Outline, little_endian};
