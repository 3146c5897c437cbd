//! A caller's slice, in a form that a buffer can hold.
#![expect(unsafe_code, reason = "a slice's lifetime cannot be stored in a long-lived handle")]

use std::ptr::NonNull;

/// Access to words that may have been lent for reading only.
pub(crate) enum Words<'a> {
    Shared(&'a [u32]),
    Unique(&'a mut [u32]),
}

impl<'a> Words<'a> {
    #[inline]
    pub fn as_slice(&self) -> &[u32] {
        match self {
            Self::Shared(words) => words,
            Self::Unique(words) => words,
        }
    }

    pub fn into_shared(self) -> &'a [u32] {
        match self {
            Self::Shared(words) => words,
            Self::Unique(words) => words,
        }
    }

    pub fn into_unique(self) -> &'a mut [u32] {
        match self {
            Self::Unique(words) => words,
            Self::Shared(_) => unreachable!("only a gradient that is not zeroed is lent shared"),
        }
    }
}

/// A borrowed slice with its lifetime erased. It exists only inside a buffer's lock, and only
/// while the [`lend`](super::lend()) that made it is running.
pub(super) struct Lent {
    words: NonNull<[u32]>,
    unique: bool,
}

// SAFETY: a `Lent` stands for a `&[u32]` or a `&mut [u32]`, which are both `Send`.
unsafe impl Send for Lent {}
// SAFETY: they are both `Sync` too, and `&Lent` gives only shared access.
unsafe impl Sync for Lent {}

impl Lent {
    /// # Safety
    /// It must be dropped before the borrow of `words` ends.
    pub unsafe fn new(words: Words<'_>) -> Self {
        match words {
            Words::Shared(words) => Self { words: words.into(), unique: false },
            Words::Unique(words) => Self { words: words.into(), unique: true },
        }
    }

    pub fn words(&self) -> &[u32] {
        // SAFETY: the borrow outlasts `self`, and writing through it takes `&mut self`.
        unsafe { self.words.as_ref() }
    }

    pub fn access(&mut self) -> Words<'_> {
        if !self.unique {
            return Words::Shared(self.words());
        }
        // SAFETY: the borrow outlasts `self` and was unique, as is this one of `self`.
        Words::Unique(unsafe { self.words.as_mut() })
    }
}
