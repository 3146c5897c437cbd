//! Lets a caller's slices stand in for a buffer's own words, for the length of one call.

use super::{
    buffer::{HostBuffer, Storage},
    lent::{Lent, Words},
};

/// A slice for a [`HostBuffer::vacant`] of the same length.
pub(crate) struct Loan<'a> {
    pub buffer: HostBuffer,
    pub words: Words<'a>,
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
        #[expect(
            unsafe_code,
            reason = "a slice's lifetime cannot be stored in a long-lived handle"
        )]
        // SAFETY: `recall` drops it before this function returns or unwinds.
        let lent = unsafe { Lent::new(words) };
        buffer.write().storage = Storage::Lent(lent);
        recall.0.push(buffer);
    }
    body()
}
