//! Whose threads the kernels share their work with.

use std::cell::Cell;

/// A pool that the program already has, for the cpu back end to use in place of rayon's. Two pools that
/// take turns on the same cores slow each other, since idle threads spin for a while before they sleep.
///
/// ```
/// use wgfuse::{Engine, Optimizer, Params, Sgd, Threads};
///
/// struct Scoped;
///
/// impl Threads for Scoped {
///     fn count(&self) -> usize {
///         2
///     }
///
///     fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
///     }
/// }
///
/// let mut params = Params::builder().add("w", [1 << 20]).build(&Engine::cpu())?;
/// let mut sgd = Optimizer::builder(Sgd::new(0.1)).build(&params)?;
/// wgfuse::with_threads(&Scoped, || sgd.step(&mut params))?;
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub trait Threads: Sync {
    /// The threads that can work at once, counting the caller's.
    fn count(&self) -> usize;

    /// Calls `work` on up to so many threads, and returns once those calls have. They share out one
    /// job among themselves, so any number of them will do. The caller holds locks meanwhile, so its
    /// thread must take up no other work that uses wgfuse.
    fn run(&self, threads: usize, work: &(dyn Fn() + Sync));
}

thread_local! {
    static LENT: Cell<Option<&'static dyn Threads>> = const { Cell::new(None) };
}

/// Has the cpu back end's kernels run on `threads`, in the calls that `body` makes on this thread.
pub fn with_threads<T>(threads: &'static dyn Threads, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<&'static dyn Threads>);

    impl Drop for Restore {
        fn drop(&mut self) {
            LENT.set(self.0);
        }
    }

    let _restore = Restore(LENT.replace(Some(threads)));
    body()
}

pub(super) fn lent() -> Option<&'static dyn Threads> {
    LENT.get()
}

/// For work within a job that already has all the threads.
pub(super) struct Alone;

impl Threads for Alone {
    fn count(&self) -> usize {
        1
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        work();
    }
}
