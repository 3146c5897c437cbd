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
    /// Listing a folder for each of the many files saved to it would take quadratic time. So this
    /// many of its entries let one save go by without that.
    const ENTRIES: usize = 64;
    /// The last folder, and the saves to it that may still go by.
    static SWEPT: Mutex<(PathBuf, usize)> = Mutex::new((PathBuf::new(), 0));
    match &mut *SWEPT.lock() {
        (last, spare @ 1..) if last == folder => *spare -= 1,
        swept => *swept = (folder.into(), sweep(folder) / ENTRIES),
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

/// Gives the number of entries that it looked at.
fn sweep(folder: &Path) -> usize {
    let mut entries = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        entries += 1;
        if is_temporary(&entry.path())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
    entries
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
        // As after a forked writer was killed, this process has saved to the folder before.
        create(folder.path()).unwrap();
        assert!(!abandoned.exists() && busy.exists() && users.iter().all(|path| path.exists()));
    }
}
