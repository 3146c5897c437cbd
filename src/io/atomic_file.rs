use std::{
    fs::{self, File},
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use super::{WriteAt, temporary};
use crate::{Error, Result};

/// A file that appears whole or not at all. Dropping it uncommitted leaves its path as it was.
///
/// It is written beside its destination and renamed over it. A link is followed, an existing file's
/// permissions are kept, and a device or a pipe is simply written to.
#[derive(Debug)]
pub struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<File>,
    position: usize,
    /// The temporary file, and what it is to replace.
    rename: Option<(tempfile::TempPath, PathBuf)>,
}

impl AtomicFile {
    /// Starts a file that will replace `path`.
    ///
    /// # Errors
    /// [`Error::Io`] if its folder cannot be written to.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::start(path).map_err(|cause| Error::Io { path: path.into(), cause })
    }

    fn start(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // These may lead to a file that a shell is appending to, which must not be replaced.
        let streams = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        let is_stream = streams.iter().any(|stream| path.starts_with(stream));
        if is_stream || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            let file = File::options().append(true).open(path)?;
            return Ok(Self::new(path, file, None));
        }
        let target = fs::canonicalize(path).or_else(|_| {
            let linked = fs::read_link(path).map(|to| path.with_file_name("").join(to));
            std::path::absolute(linked.as_deref().unwrap_or(path))
        })?;
        let (file, temporary) = temporary::create(target.parent().unwrap_or(&target))?;
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok(Self::new(path, file, Some((temporary, target))))
    }

    fn new(path: &Path, file: File, rename: Option<(tempfile::TempPath, PathBuf)>) -> Self {
        Self { path: path.into(), writer: BufWriter::new(file), position: 0, rename }
    }

    /// Whether it can be written only from start to end.
    pub(crate) fn is_stream(&self) -> bool {
        self.rename.is_none()
    }

    /// Adds to its end.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_at(self.position, bytes)
    }

    /// Flushes it to the disk, and puts it in place.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn commit(self) -> Result<()> {
        let Self { path, writer, rename, .. } = self;
        let finish = || {
            let file = writer.into_inner()?;
            let Some((mut temporary, target)) = rename else { return Ok(()) };
            file.sync_all()?;
            // The file stays open, and so locked, for as long as it has its temporary name. On
            // Windows this can replace a file that is being read, which `persist` cannot.
            fs::rename(&temporary, target).map(|()| temporary.disable_cleanup(true))
        };
        finish().map_err(|cause| Error::Io { path, cause })
    }
}

impl WriteAt for AtomicFile {
    fn write_at(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        let mut write = || {
            if std::mem::replace(&mut self.position, start + bytes.len()) != start {
                self.writer.seek(SeekFrom::Start(start as u64))?;
            }
            self.writer.write_all(bytes)
        };
        write().map_err(|cause| Error::Io { path: self.path.clone(), cause })
    }
}
