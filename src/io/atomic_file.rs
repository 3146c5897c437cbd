use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// A file that appears whole or not at all. Dropping it uncommitted leaves its path as it was.
///
/// It is written beside its destination and renamed over it. A link is followed, an existing file's
/// permissions are kept, and a device or a pipe is simply written to.
#[derive(Debug)]
pub struct AtomicFile {
    path: PathBuf,
    writer: BufWriter<File>,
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
            return Ok(Self { path: path.into(), writer: BufWriter::new(file), rename: None });
        }
        let target = fs::canonicalize(path).or_else(|_| {
            let linked = fs::read_link(path).map(|to| path.with_file_name("").join(to));
            std::path::absolute(linked.as_deref().unwrap_or(path))
        })?;
        let folder = target.parent().unwrap_or(&target);
        // Made this way, the file has the usual permissions, not a temporary file's private ones.
        let made = tempfile::Builder::new()
            .prefix(".wgfuse-")
            .make_in(folder, |path| File::create_new(path));
        let (file, temporary) = made?.into_parts();
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok(Self {
            path: path.into(),
            writer: BufWriter::new(file),
            rename: Some((temporary, target)),
        })
    }

    /// Adds to its end.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).map_err(|cause| Error::Io { path: self.path.clone(), cause })
    }

    /// Flushes it to the disk, and puts it in place.
    ///
    /// # Errors
    /// [`Error::Io`].
    pub fn commit(self) -> Result<()> {
        let Self { path, writer, rename } = self;
        let finish = || {
            let file = writer.into_inner()?;
            let Some((temporary, target)) = rename else { return Ok(()) };
            file.sync_all()?;
            drop(file);
            Ok(temporary.persist(target)?)
        };
        finish().map_err(|cause| Error::Io { path, cause })
    }
}
