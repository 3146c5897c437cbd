use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    time::SystemTime,
};

use rayon::prelude::*;

use super::{Checksum, ReadAt};
use crate::{Error, Result, memory::zeroed};

/// An open file, whose reads fail once it has been written to.
pub(crate) struct OnDisk {
    path: PathBuf,
    file: File,
    len: usize,
    modified: Option<SystemTime>,
}

impl OnDisk {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = File::open(path).and_then(|file| Self::new(path, file));
        opened.map_err(|cause| Error::Io { path: path.into(), cause })
    }

    /// The same file as it is now, whatever has become of its name.
    pub fn afresh(&self) -> Result<Self> {
        self.with(|file| Self::new(&self.path, file.try_clone()?))
    }

    fn new(path: &Path, mut file: File) -> io::Result<Self> {
        let modified = file.metadata()?.modified().ok();
        let len = file.seek(SeekFrom::End(0))?.try_into().map_err(io::Error::other)?;
        Ok(Self { path: path.into(), file, len, modified })
    }

    /// Does something else with the file, and names it in any error.
    pub fn with<T>(&self, act: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        act(&self.file).map_err(|cause| Error::Io { path: self.path.clone(), cause })
    }

    /// Fills `bytes` from `start` on, on all threads, and adds them to `sum`.
    pub fn read_summing(&self, start: usize, bytes: &mut [u8], sum: &mut Checksum) -> Result<()> {
        /// A huge page, so that no two threads wait for the same one.
        const TASK: usize = 2 << 20;
        /// It is summed while it is still in a core's own cache.
        const PIECE: usize = 1 << 18;
        let read = |(task, bytes): (usize, &mut [u8])| {
            let mut sum = Checksum::new(&[]);
            for (piece, bytes) in bytes.chunks_mut(PIECE).enumerate() {
                self.fill(start + task * TASK + piece * PIECE, bytes)?;
                sum.add(bytes);
            }
            Ok(sum)
        };
        let sums = bytes.par_chunks_mut(TASK).enumerate().map(read).collect::<Result<Vec<_>>>()?;
        sums.iter().for_each(|next| sum.join(next));
        Ok(())
    }

    fn fill(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.with(|file| {
            let read = ReaderAt(file, start as u64).read_exact(bytes);
            match file.metadata()?.modified().ok() == self.modified {
                true => read,
                false => Err(io::Error::other("it was changed while it was open")),
            }
        })
    }
}

impl ReadAt for OnDisk {
    fn size(&self) -> usize {
        self.len
    }

    fn read_at(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let mut bytes = zeroed(range.len())?;
        self.fill(range.start, &mut bytes).map(|()| bytes.into())
    }
}

/// Reads from a position of its own, so that threads and forked processes can share the file.
struct ReaderAt<'a>(&'a File, u64);

impl Read for ReaderAt<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let len = std::os::unix::fs::FileExt::read_at(self.0, bytes, self.1)?;
        #[cfg(windows)]
        let len = std::os::windows::fs::FileExt::seek_read(self.0, bytes, self.1)?;
        self.1 += len as u64;
        Ok(len)
    }
}
