//! Noticing that a mapped file has been saved again or cut.

use std::{
    fs::{File, Metadata},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::SystemTime,
};

use crate::output::{Failure, Outcome};

/// A file as it was when it was opened.
pub struct Unchanged {
    pub path: PathBuf,
    /// Without it, a file that takes this one's name counts as a change to it.
    file: Option<File>,
    stamp: Stamp,
    message: String,
}

type Stamp = (u64, Option<SystemTime>);

fn stamp(about: Metadata) -> Stamp {
    (about.len(), about.modified().ok())
}

impl Unchanged {
    pub fn watch(path: &Path) -> io::Result<Arc<Self>> {
        /// A process may have few files open, and data may have thousands of shards.
        const MOST_OPEN: usize = 16;
        static WATCHED: AtomicUsize = AtomicUsize::new(0);
        let file = File::open(path)?;
        let stamp = stamp(file.metadata()?);
        let file = (WATCHED.fetch_add(1, Relaxed) < MOST_OPEN).then_some(file);
        let message = format!("{path:?} was changed while it was being read");
        let watch = Arc::new(Self { path: path.into(), stamp, file, message });
        #[cfg(unix)]
        watch.clone().explain_bus_errors()?;
        Ok(watch)
    }

    /// Fails unless all that has been read so far was of the file as it first was. One that has
    /// been moved, removed or renamed over is still whole.
    pub fn check(&self) -> Outcome {
        self.refuse_if(self.was_written())
    }

    /// Fails too if another file has taken its name.
    pub fn check_in_place(&self) -> Outcome {
        self.check()?;
        self.refuse_if(self.path.metadata().is_ok_and(|now| stamp(now) != self.stamp))
    }

    fn refuse_if(&self, changed: bool) -> Outcome {
        if changed { Err(Failure::Message(self.message.clone())) } else { Ok(()) }
    }

    fn was_written(&self) -> bool {
        let now = self.file.as_ref().map_or_else(|| self.path.metadata(), File::metadata);
        now.is_ok_and(|now| stamp(now) != self.stamp)
    }

    /// Touching a part of the mapping that has been cut off raises SIGBUS, with no way to go on.
    #[cfg(unix)]
    #[expect(unsafe_code, reason = "a signal handler")]
    fn explain_bus_errors(self: Arc<Self>) -> io::Result<()> {
        // The standard library would allocate to look a longer path up.
        if self.file.is_none() && self.path.as_os_str().len() > 255 {
            return Ok(());
        }
        let line = format!("\nerror: {}\n", self.message);
        let handler = move || {
            if self.was_written() {
                // SAFETY: the pointer and the length are those of `line`.
                unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
                signal_hook::low_level::exit(1);
            }
        };
        // SAFETY: `stat`, `write` and `_exit` are async-signal-safe, and nothing is allocated. For
        // a fault of another cause, the standard library's handler has restored the default.
        unsafe { signal_hook::low_level::register(libc::SIGBUS, handler) }.map(drop)
    }
}
