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

/// One temporary file for all that cannot be read where it lies: pipes, and compressed arrays.
#[derive(Clone, Default)]
pub(crate) struct Spill(Arc<Mutex<Option<Arc<OnDisk>>>>);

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

impl Spill {
    fn add(&self, mut from: impl Read) -> io::Result<Bytes> {
        let mut slot = self.0.lock();
        let spill = match &*slot {
            Some(spill) => spill.clone(),
            None => slot.insert(OnDisk::temporary().map_err(in_temporary)?.into()).clone(),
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
