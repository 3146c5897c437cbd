//! Shares work with the current rayon pool, or with threads that were lent, safely under a lock.
//!
//! Kernels hold locks on their memory, and rayon's own joins would deadlock there: a waiting worker
//! takes up other jobs, which may want the same lock, and a waiting outsider needs workers that may
//! all be waiting for it. So here the caller works through the items itself, helpers join in if
//! they are free, and only those that have joined are waited for.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};

use super::threads::{Alone, lent, with_threads};

pub(super) fn threads() -> usize {
    lent().map_or_else(rayon::current_num_threads, |threads| threads.count().max(1))
}

/// Does `work` on each item, in no particular order.
pub(super) fn for_each<T>(items: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let threads = if items.len() > 1 { items.len().min(threads()) } else { 1 };
    if threads == 1 {
        return items.for_each(work);
    }
    let (items, panic) = (Mutex::new(items), Mutex::new(None));
    let drain = || {
        let next = || items.lock().next();
        let drain = || std::iter::from_fn(next).for_each(&work);
        if let Err(payload) = catch_unwind(AssertUnwindSafe(drain)) {
            *panic.lock() = Some(payload);
        }
    };
    if let Some(lent) = lent() {
        lent.run(threads, &|| with_threads(&Alone, drain));
        // In case it ran none.
        drain();
    } else {
        share(threads - 1, &drain);
    }
    if let Some(payload) = panic.into_inner() {
        resume_unwind(payload);
    }
}

/// The results of `work`, in the order of the items.
pub(super) fn map<T, R: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut results: Vec<_> = (0..items.len()).map(|_| None).collect();
    for_each(items.zip(&mut results), |(item, result)| *result = Some(work(item)));
    results.into_iter().flatten().collect()
}

type Work<'a> = &'a (dyn Fn() + Sync);

/// Runs `work` here, and on those of `helpers` that start before it has ended here.
fn share(helpers: usize, work: Work<'_>) {
    /// Helpers read it for as long as they work, so closing it waits for them.
    struct Gate(Arc<RwLock<Option<Work<'static>>>>);

    impl Drop for Gate {
        fn drop(&mut self) {
            *self.0.write() = None;
        }
    }

    #[expect(unsafe_code, reason = "rayon has no scope that does not wait for unstarted jobs")]
    // SAFETY: the reference is only used under the gate's read lock, and the gate is closed under
    // its write lock before this function returns or unwinds.
    let erased = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) };
    let gate = Gate(Arc::new(RwLock::new(Some(erased))));
    for gate in std::iter::repeat_n(gate.0.clone(), helpers) {
        rayon::spawn(move || {
            if let Some(open) = gate.try_read()
                && let Some(work) = *open
            {
                work();
            }
        });
    }
    work();
}
