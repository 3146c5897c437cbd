//! NumPy's archives: a zip file with an npy file for each array.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use zip::{CompressionMethod, ZipArchive};

use super::{
    ReadAt,
    access::Access,
    bytes::Bytes,
    header::{Header, listing, quoted},
    safetensors::PICKLE,
};
use crate::{Error, Result, error::excerpt, memory::require_room};

/// A safetensors file could begin so too, but not with a version after it.
pub(super) fn is_archive(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'K', 3, 4, (1..), ..] | [b'P', b'K', 5, 6, ..])
}

pub(super) struct Archive {
    zip: ZipArchive<Cursor>,
    bytes: Bytes,
}

impl Archive {
    pub fn open(origin: String, bytes: Bytes) -> Result<(Header, Self)> {
        let zip = ZipArchive::new(Cursor(bytes.clone(), 0)).map_err(|cause| {
            let problem = format!("is a truncated or damaged zip archive: {cause}");
            Error::Format { origin: origin.clone(), problem: excerpt(problem, 200) }
        })?;
        let names = (0..zip.len()).filter_map(|index| Some((zip.name_for_index(index)?, index)));
        let arrays = names
            .clone()
            .filter_map(|(name, index)| Some((name.strip_suffix(".npy")?.into(), index)));
        let parsed = match names.clone().any(|(name, _)| name.ends_with("/data.pkl")) {
            true => Err(PICKLE.into()),
            false => listing(arrays),
        };
        Ok((Header::new(origin, parsed)?, Self { zip, bytes }))
    }

    /// The npy file that holds the array `name`, once it has matched its checksum. It stays where it
    /// is unless it is compressed.
    pub fn member(
        &self,
        header: &Header,
        name: &str,
        index: usize,
        access: &Access,
    ) -> Result<Bytes> {
        let damaged = |cause: &dyn std::fmt::Display| {
            header.refuse(format!(
                "cannot give its array {}: {}",
                quoted(name),
                excerpt(cause, 100)
            ))
        };
        let mut zip = self.zip.clone();
        let mut file = zip.by_index(index).map_err(|cause| damaged(&cause))?;
        // No checksum covers the directory, but each member repeats its name before its data.
        let name_at =
            usize::try_from(file.header_start()).map_or(usize::MAX, |at| at.saturating_add(30));
        let repeated = self.bytes.get(name_at, file.name_raw().len());
        let repeated = repeated.as_ref().map(|name| name.head(usize::MAX)).transpose()?;
        if repeated.is_none_or(|repeated| *repeated != *file.name_raw()) {
            return Err(damaged(&"the archive's directory is damaged"));
        }
        let len = usize::try_from(file.size()).unwrap_or(usize::MAX);
        let (bytes, unread) = if file.compression() == CompressionMethod::Stored {
            let start = file.data_start().and_then(|start| usize::try_from(start).ok());
            (start.and_then(|start| self.bytes.get(start, len)), len)
        } else {
            require_room(&format_args!("the array {}", quoted(name)), 0, len as u128)?;
            let inflated = access.keep((&mut file).take(len as u64), len);
            (inflated.map_err(|cause| damaged(&cause))?.get(0, len), 0)
        };
        // The checksum is compared at the member's end.
        let rest = file.take((unread as u64).saturating_add(1));
        let read = io::copy(
            &mut BufReader::with_capacity(unread.clamp(1, 1 << 18), rest),
            &mut io::sink(),
        );
        let is_whole = read.map_err(|cause| damaged(&cause))? == unread as u64;
        bytes.filter(|_| is_whole).ok_or_else(|| damaged(&"it is not of its stated length"))
    }
}

/// Bytes, and a position in them.
#[derive(Clone)]
struct Cursor(Bytes, u64);

impl Read for Cursor {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let Self(bytes, position) = self;
        let start = (*position).min(bytes.size() as u64) as usize;
        let len = to.len().min(bytes.size() - start);
        bytes.fill(start, &mut to[..len]).map_err(io::Error::other)?;
        *position += len as u64;
        Ok(len)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => (self.0.size() as u64).checked_add_signed(offset),
            SeekFrom::Current(offset) => self.1.checked_add_signed(offset),
        };
        self.1 = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.1)
    }
}
