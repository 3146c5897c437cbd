//! Catches wgpu's errors in scopes, since uncaptured ones panic and the handler is the caller's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::{FutureExt, future::Shared};
use parking_lot::Mutex;
use wgpu::{ErrorFilter, ErrorScopeGuard};

use crate::{Error, Result, backend::readback::Boxed};

/// Popping a scope for internal errors panics in a browser.
const FILTERS: &[ErrorFilter] = &[
    #[cfg(not(target_family = "wasm"))]
    ErrorFilter::Internal,
    ErrorFilter::Validation,
    ErrorFilter::OutOfMemory,
];

#[derive(Clone)]
pub(super) struct Fault {
    out_of_memory: bool,
    message: String,
}

/// A scope's verdict. Native wgpu gives it at once, and a browser later.
type Verdict = Shared<Boxed<Option<Fault>>>;

/// Open scopes, which must close in reverse order even while a panic unwinds.
struct Scopes(Vec<ErrorScopeGuard>);

impl Drop for Scopes {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

#[derive(Default)]
pub(super) struct Faults {
    /// The verdicts that are still out.
    late: Mutex<Vec<Verdict>>,
    count: AtomicU64,
}

impl Faults {
    pub fn catch<T>(&self, device: &wgpu::Device, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let scopes =
            Scopes(FILTERS.iter().map(|&filter| device.push_error_scope(filter)).collect());
        let result = calls();
        self.close(scopes).and(result)
    }

    fn close(&self, mut scopes: Scopes) -> Result<()> {
        let verdict = |scope: ErrorScopeGuard| {
            let verdict: Boxed<_> = Box::pin(scope.pop().map(|error| error.map(Fault::from)));
            verdict.shared()
        };
        let mut verdicts = Vec::from_iter(scopes.0.drain(..).rev().map(verdict));
        let fault = self.take_ready(&mut verdicts);
        if !verdicts.is_empty() {
            let mut late = self.late.lock();
            late.retain(|verdict| !matches!(verdict.clone().now_or_never(), Some(None)));
            late.append(&mut verdicts);
        }
        fault
    }

    /// The verdicts that a readback made now must wait for.
    pub fn outstanding(&self) -> Vec<Verdict> {
        self.late.lock().clone()
    }

    /// Reports a late error, once.
    pub fn take(&self) -> Result<()> {
        self.take_ready(&mut self.late.lock())
    }

    /// How many have been reported.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Removes the verdicts that are in, and returns the first error among them.
    fn take_ready(&self, verdicts: &mut Vec<Verdict>) -> Result<()> {
        let mut first = None;
        verdicts.retain(|verdict| match verdict.clone().now_or_never() {
            Some(fault) => {
                first = first.take().or(fault);
                false
            }
            None => true,
        });
        self.count.fetch_add(first.is_some().into(), Relaxed);
        first.map_or(Ok(()), |fault| Err(fault.into()))
    }
}

impl From<wgpu::Error> for Fault {
    fn from(error: wgpu::Error) -> Self {
        let message = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { out_of_memory: matches!(error, wgpu::Error::OutOfMemory { .. }), message }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault.out_of_memory {
            true => Self::OutOfMemory("the device refused an allocation".into()),
            false => Self::Device(fault.message),
        }
    }
}
