//! Lets a caller's slices stand in for a buffer's own words, for the length of one call.
#![expect(unsafe_code, reason = "a slice's lifetime cannot be stored in a long-lived handle")]

use std::ptr::NonNull;

use super::buffer::{HostBuffer, Storage, Words};

/// A slice for a [`HostBuffer::vacant`] of the same length.
pub(crate) struct Loan<'a> {
    pub buffer: HostBuffer,
    pub words: Words<'a>,
}

/// A borrowed slice with its lifetime erased. It exists only inside a buffer's lock, and only
/// while the [`lend`] that made it is running.
pub(super) struct Lent {
    words: NonNull<[u32]>,
    unique: bool,
}

// SAFETY: a `Lent` stands for a `&[u32]` or a `&mut [u32]`, which are both `Send`.
unsafe impl Send for Lent {}
// SAFETY: they are both `Sync` too, and `&Lent` gives only shared access.
unsafe impl Sync for Lent {}

impl Lent {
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

/// Runs `body` with each loan's words in its buffer.
pub(crate) fn lend<T>(loans: Vec<Loan<'_>>, body: impl FnOnce() -> T) -> T {
    /// Ends the loans, also if `body` panics. Taking each lock waits out any other thread's use.
    struct Recall(Vec<HostBuffer>);

    impl Drop for Recall {
        fn drop(&mut self) {
            self.0.iter().for_each(|buffer| buffer.write().storage = Storage::Away);
        }
    }

    let mut recall = Recall(Vec::with_capacity(loans.len()));
    for Loan { buffer, words } in loans {
        let lent = match words {
            Words::Shared(words) => Lent { words: words.into(), unique: false },
            Words::Unique(words) => Lent { words: words.into(), unique: true },
        };
        buffer.write().storage = Storage::Lent(lent);
        recall.0.push(buffer);
    }
    body()
}
