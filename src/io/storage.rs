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

#[cfg(not(target_family = "wasm"))]
pub(crate) use disk::OnDisk;

#[cfg(not(target_family = "wasm"))]
mod disk {
    use std::{
        borrow::Cow,
        fs::File,
        io::{self, Read, Seek, SeekFrom},
        ops::Range,
        path::{Path, PathBuf},
        time::SystemTime,
    };

    use parking_lot::Mutex;

    use crate::{Error, Result, memory::zeroed};

    /// An open file, whose reads fail once it has been written to.
    pub(crate) struct OnDisk {
        path: PathBuf,
        file: Mutex<File>,
        len: usize,
        modified: Option<SystemTime>,
    }

    impl OnDisk {
        pub fn open(path: &Path) -> Result<Self> {
            let open = || {
                let mut file = File::open(path)?;
                let modified = file.metadata()?.modified().ok();
                let len = file.seek(SeekFrom::End(0))?.try_into().map_err(io::Error::other)?;
                Ok(Self { path: path.into(), file: file.into(), len, modified })
            };
            open().map_err(|cause| Error::Io { path: path.into(), cause })
        }

        /// Does something else with the file, and names it in any error.
        pub fn with<T>(&self, act: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
            act(&self.file.lock()).map_err(|cause| Error::Io { path: self.path.clone(), cause })
        }

        fn fill(&self, start: usize, bytes: &mut [u8]) -> io::Result<()> {
            let mut file = self.file.lock();
            let read =
                file.seek(SeekFrom::Start(start as u64)).and_then(|_| file.read_exact(bytes));
            match file.metadata()?.modified().ok() == self.modified {
                true => read,
                false => Err(io::Error::other("it was changed while it was open")),
            }
        }
    }

    impl super::ReadAt for OnDisk {
        fn size(&self) -> usize {
            self.len
        }

        fn read_at(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
            let mut bytes = zeroed(range.len())?;
            let filled = self.fill(range.start, &mut bytes);
            filled
                .map(|()| bytes.into())
                .map_err(|cause| Error::Io { path: self.path.clone(), cause })
        }
    }
}
