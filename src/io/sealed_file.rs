//! A cache's file, which is believed only if it is whole and was written for the same key.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::AtomicFile;
use crate::{Error, Result};

/// The key on a line of its own, the contents, and the CRC-32 of both.
pub(crate) struct SealedFile {
    path: PathBuf,
    heading: Vec<u8>,
}

impl SealedFile {
    /// No driver's cache comes near this, so a larger file is not read.
    const MOST_BYTES: u64 = 1 << 28;

    pub fn new(path: PathBuf, key: &str) -> Self {
        Self { path, heading: format!("wgfuse {} {key:?}\n", env!("CARGO_PKG_VERSION")).into() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if it is missing, damaged or foreign.
    pub fn read(&self) -> Option<Vec<u8>> {
        let about = fs::metadata(&self.path).ok()?;
        let plausible = about.is_file() && about.len() <= Self::MOST_BYTES;
        let bytes = plausible.then(|| fs::read(&self.path))?.ok()?;
        let (sealed, checksum) = bytes.split_last_chunk()?;
        let contents = sealed.strip_prefix(&self.heading[..])?;
        (crc32fast::hash(sealed) == u32::from_le_bytes(*checksum)).then(|| contents.to_vec())
    }

    pub fn write(&self, contents: &[u8]) -> Result<()> {
        if let Some(folder) = self.path.parent() {
            fs::create_dir_all(folder).map_err(|cause| Error::Io { path: folder.into(), cause })?;
        }
        let sealed = [&self.heading, contents].concat();
        let mut file = AtomicFile::create(&self.path)?;
        file.append(&sealed)?;
        file.append(&crc32fast::hash(&sealed).to_le_bytes())?;
        file.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_file_with_the_same_key_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/file");
        let file = SealedFile::new(path.clone(), "driver 1");
        assert_eq!(file.read(), None);
        file.write(b"contents").unwrap();
        assert_eq!(file.read().unwrap(), b"contents");
        assert_eq!(SealedFile::new(path.clone(), "driver 2").read(), None);

        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 4;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(file.read(), None, "at {at}");
            }
        }
    }
}
