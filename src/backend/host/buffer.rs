use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{
    lent::{Lent, Words},
    pages::Pages,
};
use crate::{Error, Result, backend::Placement};

/// A shared handle to words on the host. Whoever locks several at once does so in the order of
/// their [`address`](Self::address)es.
#[derive(Clone)]
pub(crate) struct HostBuffer(Arc<Shared>);

struct Shared {
    len: usize,
    memory: RwLock<Memory>,
}

pub(crate) struct Memory {
    pub(super) storage: Storage,
    /// Rises whenever the words may have changed.
    pub version: u64,
}

pub(super) enum Storage {
    Owned(Pages),
    Lent(Lent),
    /// The caller keeps these words, and has not lent them just now.
    Away,
}

impl HostBuffer {
    pub fn allocate(len: usize, placement: Placement) -> Result<Self> {
        Pages::allocate(len, placement).map(Self::of)
    }

    pub fn of(pages: Pages) -> Self {
        Self::new(pages.words().len(), Storage::Owned(pages))
    }

    /// A buffer with no words of its own, for the caller to [`lend`](super::lend) a slice to.
    pub fn vacant(len: usize) -> Self {
        Self::new(len, Storage::Away)
    }

    fn new(len: usize, storage: Storage) -> Self {
        Self(Arc::new(Shared { len, memory: RwLock::new(Memory { storage, version: 0 }) }))
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Identifies the buffer.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Waits its turn behind any writer, so this thread must not be reading it already.
    pub fn read(&self) -> RwLockReadGuard<'_, Memory> {
        self.0.memory.read()
    }

    /// Passes a writer that is only waiting.
    pub(super) fn read_out_of_turn(&self) -> RwLockReadGuard<'_, Memory> {
        self.0.memory.read_recursive()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Memory> {
        let mut memory = self.0.memory.write();
        memory.version += 1;
        memory
    }
}

impl Memory {
    pub fn words(&self) -> Result<&[u32]> {
        match &self.storage {
            Storage::Owned(pages) => Ok(pages.words()),
            Storage::Lent(lent) => Ok(lent.words()),
            Storage::Away => Err(away()),
        }
    }

    pub fn access(&mut self) -> Result<Words<'_>> {
        match &mut self.storage {
            Storage::Owned(pages) => Ok(Words::Unique(pages.words_mut())),
            Storage::Lent(lent) => Ok(lent.access()),
            Storage::Away => Err(away()),
        }
    }

    pub fn words_mut(&mut self) -> Result<&mut [u32]> {
        self.access().map(Words::into_unique)
    }
}

pub(crate) fn away() -> Error {
    Error::Stale("a tensor that lives in the caller's slices was used outside Params::lend".into())
}

impl PartialEq for HostBuffer {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for HostBuffer {}

impl Hash for HostBuffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Debug for HostBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostBuffer({} words)", self.len())
    }
}
