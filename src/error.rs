//! The one error type.

use std::{fmt::Display, path::PathBuf};

/// A result whose error is wgfuse's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// Bad input is refused before anything changes. Only [`Error::Device`] and
/// [`Error::OutOfMemory`] can arrive late, at the next readback or wait. A call that returns a
/// [`Readback`](crate::Readback) delivers all its errors through that.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or contradicts another.
    #[error("{name} {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting, such as `lr`.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A tensor, or the memory given for it, cannot be used.
    #[error("tensor {name:?} {problem}")]
    #[non_exhaustive]
    Tensor {
        /// The tensor.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// No tensor has this name.
    #[error("there is no tensor named {0:?}")]
    UnknownTensor(String),
    /// No group has this name.
    #[error("there is no group named {0:?}")]
    UnknownGroup(String),
    /// No live atom of a dictionary has this id.
    #[error("there is no vector with the id {0}")]
    UnknownId(u64),
    /// Sizes that must agree do not.
    #[error("{0}")]
    Shape(String),
    /// A handle no longer serves: it is of another model, or of this one before an edit, or its
    /// slices are not lent, or it has given its value.
    #[error("{0}")]
    Stale(String),
    /// The back end that was asked for is not on this machine or in this build.
    #[error("{0}")]
    Unavailable(String),
    /// This back end, or this kind of memory, cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),
    /// A size is past what the device or the library can address, or past the caller's cap.
    #[error("{0}")]
    Limit(Limit),
    /// A search cannot run within its memory budget.
    #[error("the search needs {needed} bytes of working memory, over its budget of {budget}")]
    #[non_exhaustive]
    Budget {
        /// The working bytes of the smallest plan allowed.
        needed: u64,
        /// The budget, in bytes.
        budget: u64,
    },
    /// An allocation failed.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device refused the work, or was lost.
    #[error("the device failed: {0}")]
    Device(String),
    /// A file could not be read or written.
    #[error("{path:?}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: std::io::Error,
    },
    /// A file is damaged, or does not hold what was asked of it.
    #[error("{origin}: {}", excerpt(problem, LONGEST))]
    #[non_exhaustive]
    Format {
        /// The quoted path, or what the bytes were taken for.
        origin: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A checkpoint or a dictionary was written by a later wgfuse.
    #[error("the file has format version {found}, newer than this wgfuse's {supported}")]
    #[non_exhaustive]
    Version {
        /// The file's version.
        found: u64,
        /// The latest version that this build reads.
        supported: u64,
    },
    /// A sound checkpoint belongs to another model or rule.
    #[error("the checkpoint does not match: {}", excerpt(.0, LONGEST))]
    Mismatch(String),
    /// Rows cannot be trained on or encoded, as when one is not finite.
    #[error("{0}")]
    Data(String),
    /// A training run has diverged. If it has a folder, its last good model is still there.
    #[error("{0}")]
    Diverged(String),
    /// The caller's observer asked for the work to stop.
    #[error("the work was interrupted")]
    Interrupted,
}

/// What an [`Error::Limit`] has passed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Limit {
    /// The cap on a range search's matches. Fewer rows at a time may fit it.
    #[error("the rows have more than {cap} matches, which is the cap")]
    #[non_exhaustive]
    Matches {
        /// The most matches that were allowed.
        cap: usize,
    },
    /// What the device or the library can address.
    #[error("{0}")]
    Size(String),
}

impl Error {
    pub(crate) fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }

    pub(crate) fn limit(problem: String) -> Self {
        Self::Limit(Limit::Size(problem))
    }

    pub(crate) fn tensor(name: &str, problem: impl Into<String>) -> Self {
        Self::Tensor { name: name.to_owned(), problem: problem.into() }
    }
}

/// The characters of a message that may quote a file.
const LONGEST: usize = 1000;

/// Text that a file may have had a hand in, as one line that is safe to print: escaped, and with no
/// more than `most` characters of its two ends.
pub(crate) fn excerpt(text: impl Display, most: usize) -> String {
    let mut line = Vec::new();
    for c in text.to_string().chars() {
        match c {
            '"' | '\'' | '\\' => line.push(c),
            _ => line.extend(c.escape_debug()),
        }
    }
    if line.len() > most {
        line.splice(most / 2..line.len() - most / 2, ['…']);
    }
    line.into_iter().collect()
}
