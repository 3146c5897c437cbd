use std::{borrow::Cow, ops::Range, sync::Arc};

#[cfg(not(target_family = "wasm"))]
use super::OnDisk;
use super::ReadAt;
use crate::Result;

/// Some of the bytes of a file, wherever they are.
#[derive(Clone)]
pub(super) struct Bytes {
    store: Store,
    range: Range<usize>,
}

#[derive(Clone)]
enum Store {
    /// Or mapped.
    Memory(Arc<dyn AsRef<[u8]> + Send + Sync>),
    #[cfg(not(target_family = "wasm"))]
    Disk(Arc<OnDisk>),
}

impl Bytes {
    pub fn new(all: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..all.as_ref().len(), store: Store::Memory(Arc::new(all)) }
    }

    /// All of them, unless they are on disk.
    pub fn in_memory(&self) -> Option<&[u8]> {
        match &self.store {
            Store::Memory(all) => Some(&(**all).as_ref()[self.range.clone()]),
            #[cfg(not(target_family = "wasm"))]
            Store::Disk(_) => None,
        }
    }

    /// The first few, or all if there are fewer.
    pub fn head(&self, len: usize) -> Result<Cow<'_, [u8]>> {
        self.read_at(0..len.min(self.size()))
    }

    /// Some of them, which must be there.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { store: self.store.clone(), range: self.within_store(range) }
    }

    fn within_store(&self, range: Range<usize>) -> Range<usize> {
        assert!(range.end <= self.size());
        self.range.start + range.start..self.range.start + range.end
    }

    pub fn fill(&self, start: usize, to: &mut [u8]) -> Result<()> {
        let range = self.within_store(start..start + to.len());
        match &self.store {
            Store::Memory(all) => to.copy_from_slice(&(**all).as_ref()[range]),
            #[cfg(not(target_family = "wasm"))]
            Store::Disk(file) => file.fill(range.start, to)?,
        }
        Ok(())
    }
}

#[cfg(not(target_family = "wasm"))]
impl Bytes {
    pub fn on_disk(file: Arc<OnDisk>, range: Range<usize>) -> Self {
        Self { store: Store::Disk(file), range }
    }

    /// Some of them, if they are there.
    pub fn get(&self, start: usize, len: usize) -> Option<Self> {
        let end = start.checked_add(len).filter(|&end| end <= self.size())?;
        Some(self.slice(start..end))
    }

    pub fn file(&self) -> Option<&OnDisk> {
        if let Store::Disk(file) = &self.store { Some(file) } else { None }
    }

    /// Lets go of a user's file, which each read then opens again.
    pub fn close(&mut self) {
        if let Some(closed) = self.file().and_then(OnDisk::closed) {
            self.store = Store::Disk(closed.into());
        }
    }
}

impl ReadAt for Bytes {
    fn size(&self) -> usize {
        self.range.len()
    }

    fn read_at(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        if let Some(all) = self.in_memory() {
            return Ok(all[range].into());
        }
        let mut bytes = crate::memory::zeroed(range.len())?;
        self.fill(range.start, &mut bytes).map(|()| bytes.into())
    }
}
