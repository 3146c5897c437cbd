//! Where the library's work runs. It is always with the GIL released.
//!
//! Using a card makes its context the thread's current one, which on the caller's thread would change
//! PyTorch's current device. So only work on the CPU may run there.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    process,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use pyo3::{
    exceptions::{PyMemoryError, PyRuntimeError},
    intern,
    prelude::*,
};
use rayon::{ThreadPool, ThreadPoolBuilder};
use wgfuse::{BackendKind, Matrix, Threads};

use crate::{buffers::Rows, error::Result, fork, threads::TORCH};

/// Each after its process and the threads that were asked for.
type Pools = Vec<((u32, usize), Arc<ThreadPool>)>;

/// Locked only under the GIL, and so never during a fork.
static POOLS: Mutex<Pools> = Mutex::new(Vec::new());

/// The process that has the threads of rayon's global pool. A forked child has none.
static GLOBAL: LazyLock<u32> = LazyLock::new(process::id);

/// Of so many threads or, given 0, of one for each core.
pub fn new(threads: usize) -> Result<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "wgfuse".into());
    Ok(builder.build().map_err(|cause| PyRuntimeError::new_err(cause.to_string()))?)
}

fn pool(_: Python<'_>, threads: usize) -> Result<Arc<ThreadPool>> {
    let (mut pools, key) =
        (POOLS.lock().unwrap_or_else(PoisonError::into_inner), (process::id(), threads));
    if let Some((_, pool)) = pools.iter().find(|(its, _)| *its == key) {
        return Ok(pool.clone());
    }
    let pool = Arc::new(new(threads)?);
    pools.push((key, pool.clone()));
    Ok(pool)
}

/// On a thread for each core, or as `RAYON_NUM_THREADS` says.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    run_in(py, Some(pool(py, 0)?), work)
}

/// For calls that may be brief. If it can, the caller does the work beside the global pool, which
/// saves waking two threads.
pub fn run_promptly<T: Send>(
    py: Python<'_>,
    backend: BackendKind,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let is_here = backend == BackendKind::Cpu && *GLOBAL == process::id();
    run_in(py, (!is_here).then(|| pool(py, 0)).transpose()?, work)
}

/// On PyTorch's threads, or in a forked child on as many others. Work that finds a card full must
/// change nothing, since it runs again once PyTorch has given up the memory that it only caches.
pub fn run_for_torch<T: Send>(
    py: Python<'_>,
    backend: BackendKind,
    work: impl Fn() -> Result<T> + Sync,
) -> Result<T> {
    let torch = TORCH.get().expect("importing the optimizers sets it");
    if backend == BackendKind::Cpu && torch.process == Some(process::id()) {
        return run_in(py, None, || wgfuse::with_threads(torch, &work));
    }
    let attempt = || run_in(py, Some(pool(py, torch.count())?), &work);
    match attempt() {
        Err(failure) if backend == BackendKind::Cuda && failure.is::<PyMemoryError>(py) => {
            py.import("torch.cuda")?.call_method0("empty_cache")?;
            attempt()
        }
        outcome => outcome,
    }
}

/// Works on some rows a batch at a time, with at least one batch. Python answers Ctrl-C between two.
/// It also converts each batch of its `Rows`, which may be too many to convert at once.
pub fn in_batches<T: Send>(
    backend: BackendKind,
    rows: &Bound<'_, PyAny>,
    batch: usize,
    mut work: impl FnMut(Range<usize>, Matrix<'_>) -> Result<T> + Send,
) -> Result<Vec<T>> {
    let (py, count) = (rows.py(), rows.len()?);
    let each = |first: usize| {
        py.check_signals()?;
        let end = count.min(first + batch);
        let part: Rows = rows.call_method1(intern!(py, "native"), (first, end))?.extract()?;
        run_promptly(py, backend, || work(first..end, part.matrix()?))
    };
    (0..count.max(1)).step_by(batch).map(each).collect()
}

/// What drops a value without waiting for its memory to be freed.
pub fn discarding<T: Send + 'static>(py: Python<'_>) -> Result<impl FnOnce(T)> {
    pool(py, 0).map(|pool| move |value| pool.spawn(move || drop(value)))
}

fn run_in<T: Send>(
    py: Python<'_>,
    pool: Option<Arc<ThreadPool>>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let _unforked = fork::hold_back(py)?;
    py.detach(|| match pool {
        Some(pool) => pool.install(|| guarded(work)),
        None => guarded(work),
    })
}

/// Makes a panic an error.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(|text| &**text).or(panic.downcast_ref().copied());
        Err(PyRuntimeError::new_err(format!(
            "a fault in wgfuse: {}",
            text.unwrap_or("it panicked")
        ))
        .into())
    })
}
