//! The hidden files that saves are written to. Each is locked by its writer, so one that is not was
//! left by a process that was killed.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use tempfile::TempPath;

const PREFIX: &str = ".wgfuse-";
const SUFFIX: &str = ".unfinished";

/// Makes one in `folder`, once those that were left there have been removed.
pub(super) fn create(folder: &Path) -> io::Result<(File, TempPath)> {
    // Listing a folder for each of the many files saved to it would take quadratic time.
    static SWEPT: Mutex<Option<PathBuf>> = Mutex::new(None);
    if SWEPT.lock().replace(folder.into()).is_none_or(|last| last != folder) {
        sweep(folder);
    }
    let made = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).make_in(folder, claim);
    Ok(made?.into_parts())
}

/// Failing with `AlreadyExists` has another name tried.
fn claim(path: &Path) -> io::Result<File> {
    // Made this way, the file has the usual permissions, not a temporary file's private ones.
    let file = File::create_new(path)?;
    // Where there are no locks, nothing is swept either.
    _ = file.lock();
    // Another process's sweep may have come before the lock.
    if path.exists() { Ok(file) } else { Err(ErrorKind::AlreadyExists.into()) }
}

fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_temporary(&entry.path())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_files_are_swept() {
        let folder = tempfile::tempdir().unwrap();
        let [(_open, busy), (closed, abandoned)] = [(); 2].map(|()| create(folder.path()).unwrap());
        let users = [".wgfuse-run001", "essay.unfinished"].map(|name| folder.path().join(name));
        users.iter().for_each(|path| fs::write(path, "").unwrap());
        closed.unlock().unwrap();
        sweep(folder.path());
        assert!(!abandoned.exists() && busy.exists() && users.iter().all(|path| path.exists()));
    }
}
