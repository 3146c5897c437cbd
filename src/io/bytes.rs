#[cfg(not(target_family = "wasm"))]
use std::path::Path;
use std::{ops::Range, sync::Arc};

#[cfg(not(target_family = "wasm"))]
use crate::{Error, Result, memory::require_room};

/// Some of the bytes of a file, mapped or in memory.
#[derive(Clone)]
pub(super) struct Bytes {
    all: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(all: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..all.as_ref().len(), all: Arc::new(all) }
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn read(path: &Path) -> Result<Self> {
        let len = path.metadata().map_or(0, |about| about.len());
        require_room(&format_args!("{path:?}"), 0, len.into())?;
        std::fs::read(path).map(Self::new).map_err(|cause| Error::Io { path: path.into(), cause })
    }

    /// Maps a file, or reads one that cannot be mapped.
    #[cfg(not(target_family = "wasm"))]
    pub fn map(path: &Path) -> Result<Self> {
        let map = || Self::mapping(&std::fs::File::open(path)?);
        // A pipe must be opened only once.
        match path.is_file().then(map) {
            Some(Ok(mapped)) => Ok(mapped),
            _ => Self::read(path),
        }
    }

    #[cfg(not(target_family = "wasm"))]
    #[expect(unsafe_code, reason = "no mapping of a file can be proved safe")]
    pub fn mapping(file: &std::fs::File) -> std::io::Result<Self> {
        // SAFETY: the bytes are only ever read as numbers, for which any bits are valid, and the
        // caller of `ArrayFile::map` is told not to change the file meanwhile.
        unsafe { memmap2::Mmap::map(file) }.map(Self::new)
    }

    /// Some of them, if they are there.
    #[cfg(not(target_family = "wasm"))]
    pub fn get(&self, start: usize, len: usize) -> Option<Self> {
        let start = self.range.start.checked_add(start)?;
        let end = start.checked_add(len).filter(|&end| end <= self.range.end)?;
        Some(Self { all: self.all.clone(), range: start..end })
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &(*self.all).as_ref()[self.range.clone()]
    }
}
