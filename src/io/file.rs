use std::fmt;

use super::{Array, Header, npy};
use crate::{Error, Result};

/// An npy or safetensors file whose header has been checked. Its contents, not its name, say which.
pub struct ArrayFile {
    header: Header,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
}

#[cfg(not(target_family = "wasm"))]
impl ArrayFile {
    /// Maps a file into memory, so that it may be larger than that. Nothing may change or truncate
    /// the file while it is open.
    ///
    /// # Errors
    /// [`Error::Io`], or [`Error::Format`] naming what is wrong with it.
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        // A pipe cannot be mapped, and must be opened only once.
        if !path.is_file() {
            return Self::read(path);
        }
        #[expect(unsafe_code, reason = "no mapping of a file can be proved safe")]
        // SAFETY: the bytes are only ever read as numbers, for which any bits are valid, and the
        // caller is told not to change the file meanwhile.
        let mapped =
            std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        match mapped {
            Ok(mapped) => Self::parse(format!("{path:?}"), Box::new(mapped)),
            Err(_) => Self::read(path),
        }
    }

    fn read(path: &std::path::Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Self::parse(format!("{path:?}"), Box::new(bytes))
    }
}

impl ArrayFile {
    /// Takes the bytes of a file. `origin` names it in error messages.
    ///
    /// # Errors
    /// [`Error::Format`] naming what is wrong with it.
    pub fn from_bytes(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        Self::parse(origin.into(), Box::new(bytes))
    }

    // Spares the JavaScript package the npy parser. It is no part of the API.
    #[doc(hidden)]
    pub fn from_safetensors(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        Ok(Self { header: Header::of_safetensors(origin.into(), &bytes)?, bytes: Box::new(bytes) })
    }

    fn parse(origin: String, bytes: Box<dyn AsRef<[u8]> + Send + Sync>) -> Result<Self> {
        let all = (*bytes).as_ref();
        let header = match all.starts_with(npy::MAGIC) {
            true => Header::new(origin, npy::parse(all))?,
            false => Header::of_safetensors(origin, &all)?,
        };
        Ok(Self { header, bytes })
    }

    /// The names of its tensors of every type, in order. An npy file's one array has the empty name.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.header.entries.keys().map(String::as_str)
    }

    /// A floating-point tensor by name or, given `None`, the file's only tensor.
    ///
    /// # Errors
    /// [`Error::Format`] if it is of another type, or is missing or ambiguous; the message then
    /// lists the tensors on offer.
    pub fn get(&self, name: Option<&str>) -> Result<Array<'_>> {
        let (header, (name, entry, encoding)) = (&self.header, self.header.floats(name)?);
        let bytes = &(*self.bytes).as_ref()[entry.bytes.clone()];
        Ok(Array { header, name, entry, encoding, bytes })
    }

    /// A value of a safetensors file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata.get(key).map(String::as_str)
    }

    pub(crate) fn refuse(&self, problem: impl Into<String>) -> Error {
        self.header.refuse(problem)
    }

    pub(crate) fn holds(&self, name: &str) -> bool {
        self.header.entries.contains_key(name)
    }
}

impl fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArrayFile({}, {} tensors)", self.header.origin, self.header.entries.len())
    }
}
