use std::{
    borrow::Cow,
    fs::{File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    time::SystemTime,
};

use rayon::prelude::*;

use super::{Checksum, ReadAt};
use crate::{Error, Result, memory::zeroed};

/// A file whose reads fail once it has been written to.
pub(crate) struct OnDisk {
    path: PathBuf,
    /// Without it, each read opens the path again.
    file: Option<File>,
    len: usize,
    /// A temporary file has none, since it grows and no other program can reach it.
    stamp: Option<Stamp>,
}

/// The length, and the times of the last write and of the creation. Files from one archive may agree in
/// the first two.
type Stamp = (u64, Option<SystemTime>, Option<SystemTime>);

fn stamp(about: Metadata) -> Stamp {
    (about.len(), about.modified().ok(), about.created().ok())
}

fn changed() -> io::Error {
    io::Error::other("it was changed while it was open")
}

impl OnDisk {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = File::open(path).and_then(|file| Self::new(path, file));
        opened.map_err(|cause| Error::Io { path: path.into(), cause })
    }

    pub fn temporary() -> io::Result<Self> {
        let file = Some(tempfile::tempfile()?);
        Ok(Self { path: std::env::temp_dir(), file, len: 0, stamp: None })
    }

    /// The same file as it is now, whatever has become of its name.
    pub fn afresh(&self) -> Result<Self> {
        self.with(|file| Self::new(&self.path, file.try_clone()?))
    }

    /// The same with no handle kept open, unless it is temporary.
    pub fn closed(&self) -> Option<Self> {
        let path = std::path::absolute(&self.path).ok()?;
        self.stamp.map(|_| Self { path, file: None, ..*self })
    }

    fn new(path: &Path, mut file: File) -> io::Result<Self> {
        let stamp = Some(stamp(file.metadata()?));
        let len = file.seek(SeekFrom::End(0))?.try_into().map_err(io::Error::other)?;
        Ok(Self { path: path.into(), file: Some(file), len, stamp })
    }

    /// Does something else with the file, and names it in any error.
    pub fn with<T>(&self, act: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        let done = match &self.file {
            Some(file) => act(file),
            None => File::open(&self.path).and_then(|file| act(&file)),
        };
        done.map_err(|cause| Error::Io { path: self.path.clone(), cause })
    }

    /// Fails if it has been written to, or if another file has taken its name.
    pub fn require_in_place(&self) -> Result<()> {
        match self.path.metadata().is_ok_and(|now| self.differs_from(now)) {
            true => Err(Error::Io { path: self.path.clone(), cause: changed() }),
            false => Ok(()),
        }
    }

    fn differs_from(&self, now: Metadata) -> bool {
        self.stamp.is_some_and(|first| first != stamp(now))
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

    pub fn fill(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.with(|file| {
            let read = ReaderAt(file, start as u64).read_exact(bytes);
            if self.differs_from(file.metadata()?) { Err(changed()) } else { read }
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
