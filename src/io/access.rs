//! The three ways to get at a file's bytes.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;

use super::{OnDisk, ReadAt, bytes::Bytes};
use crate::{Error, Result, memory::require_room};

#[derive(Clone)]
pub(super) enum Access {
    /// All at once, into memory.
    Read,
    Map,
    /// From the disk, as they are needed.
    InParts(Spill),
}

/// Holds what cannot be read where it lies: pipes, and compressed arrays. The first bytes stay in
/// memory, and the rest go to one temporary file.
#[derive(Clone)]
pub(crate) struct Spill(Arc<Mutex<Held>>);

struct Held {
    /// The bytes that may yet stay in memory.
    room: usize,
    file: Option<Arc<OnDisk>>,
}

impl Access {
    pub fn bytes(&self, path: &Path) -> Result<Bytes> {
        let failed = |cause| Error::Io { path: path.into(), cause };
        match self {
            Self::Map if path.is_file() => map(path).map_err(failed),
            Self::InParts(_) if path.is_file() => {
                let file = OnDisk::open(path)?;
                let all = 0..file.size();
                Ok(Bytes::on_disk(file.into(), all))
            }
            _ => {
                let len = path.metadata().map_or(0, |about| about.len());
                require_room(&format_args!("{path:?}"), 0, len.into())?;
                File::open(path).and_then(|file| self.keep(file, len as usize)).map_err(failed)
            }
        }
    }

    /// Keeps a copy of all that a reader gives, which is expected to be `len` bytes.
    pub fn keep(&self, mut from: impl Read, len: usize) -> io::Result<Bytes> {
        if let Self::InParts(spill) = self {
            return spill.add(from);
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len)?;
        from.read_to_end(&mut bytes).map(|_| Bytes::new(bytes))
    }
}

#[expect(unsafe_code, reason = "no mapping of a file can be proved safe")]
fn map(path: &Path) -> io::Result<Bytes> {
    // SAFETY: the bytes are only ever read as numbers, for which any bits are valid, and the caller
    // of `ArrayFile::map` is told not to change the file meanwhile.
    unsafe { memmap2::Mmap::map(&File::open(path)?) }.map(Bytes::new)
}

impl Default for Spill {
    fn default() -> Self {
        Self::with_room(256 << 20)
    }
}

impl Spill {
    fn with_room(room: usize) -> Self {
        Self(Arc::new(Mutex::new(Held { room, file: None })))
    }

    fn add(&self, mut from: impl Read) -> io::Result<Bytes> {
        let (mut held, mut head) = (self.0.lock(), Vec::new());
        if from.by_ref().take(held.room as u64).read_to_end(&mut head)? < held.room {
            held.room -= head.len();
            head.shrink_to_fit();
            return Ok(Bytes::new(head));
        }
        let mut from = head.chain(from);
        let spill = match &held.file {
            Some(spill) => spill.clone(),
            None => held.file.insert(OnDisk::temporary().map_err(in_temporary)?.into()).clone(),
        };
        let range = spill.with(|mut file| {
            let start = file.seek(SeekFrom::End(0))? as usize;
            let mut to = BufWriter::with_capacity(1 << 18, file);
            let len = io::copy(&mut from, &mut to)? as usize;
            to.flush().map(|()| start..start + len)
        });
        match range {
            Ok(range) => Ok(Bytes::on_disk(spill, range)),
            Err(Error::Io { cause, .. }) if cause.kind() != io::ErrorKind::StorageFull => {
                Err(cause)
            }
            Err(full) => Err(io::Error::other(full)),
        }
    }
}

fn in_temporary(cause: io::Error) -> io::Error {
    io::Error::other(format!("no file can be made in {:?}: {cause}", std::env::temp_dir()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_no_room_in_memory_goes_to_disk() -> io::Result<()> {
        let spill = Spill::with_room(10);
        let arrays: [&[u8]; 4] = [b"one", b"far too long", b"two", b"three"];
        let kept = arrays.iter().map(|&array| spill.add(array)).collect::<io::Result<Vec<_>>>()?;
        for ((kept, array), is_in_memory) in kept.iter().zip(arrays).zip([true, false, true, false])
        {
            assert_eq!(kept.in_memory().is_some(), is_in_memory);
            assert_eq!(kept.head(usize::MAX).unwrap(), array);
        }
        Ok(())
    }
}
