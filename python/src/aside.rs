use std::{process, thread};

use wgfuse::{BackendKind, Engine, Error};

use crate::error::Result;

/// A value that may hold a GPU's memory. It is dropped on another thread, for the reason that
/// [`pool`](crate::pool) gives, and a forked child never touches it.
pub struct Aside<T: Send> {
    value: Option<T>,
    backend: BackendKind,
    process: u32,
}

impl<T: Send> Aside<T> {
    pub fn new(engine: &Engine, value: T) -> Self {
        Self { value: Some(value), backend: engine.backend(), process: process::id() }
    }

    pub fn backend(&self) -> BackendKind {
        self.backend
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| !self.is_out_of_reach()).ok_or_else(|| {
            let problem = "a forked process cannot use its parent's GPU: use the cpu back end, or \
                           start the process with \"spawn\"";
            Error::Unavailable(problem.into()).into()
        })
    }

    fn is_out_of_reach(&self) -> bool {
        matches!(self.backend, BackendKind::Wgpu | BackendKind::Cuda)
            && self.process != process::id()
    }
}

impl<T: Send> Drop for Aside<T> {
    fn drop(&mut self) {
        let value = self.value.take();
        if self.is_out_of_reach() {
            return std::mem::forget(value);
        }
        thread::scope(|scope| drop(thread::Builder::new().spawn_scoped(scope, || drop(value))));
    }
}
