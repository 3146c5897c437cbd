//! A file's bytes, a part at a time, whether they are in memory or on disk.

use std::{borrow::Cow, ops::Range};

use crate::Result;

pub(crate) trait ReadAt {
    fn size(&self) -> usize;

    fn read_at(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>>;
}

pub(crate) trait WriteAt {
    fn write_at(&mut self, start: usize, bytes: &[u8]) -> Result<()>;
}

impl<T: AsRef<[u8]>> ReadAt for T {
    fn size(&self) -> usize {
        self.as_ref().len()
    }

    fn read_at(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        Ok(self.as_ref()[range].into())
    }
}

/// It has the file's length from the start.
impl WriteAt for Vec<u8> {
    fn write_at(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        self[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
