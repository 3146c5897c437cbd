//! A lock for Python's threads, which a forked child finds free.

use std::{
    process,
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, Thread},
    time::Duration,
};

use pyo3::{exceptions::PyRuntimeError, prelude::*};

/// Threads in the order of their coming. It is locked only under the GIL, and so never during a fork.
pub struct Turns(Mutex<Vec<Place>>);

struct Place {
    process: u32,
    thread: Thread,
    access: Access,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Shared,
    Alone,
}

/// It must be dropped under the GIL. It has no place if its thread was having a turn already.
pub struct Turn<'a>(Option<&'a Turns>);

impl Turns {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Waits with the GIL released, for as long as `is_patient` has no error.
    pub fn take(
        &self,
        py: Python<'_>,
        access: Access,
        is_patient: impl Fn() -> PyResult<()>,
    ) -> PyResult<Turn<'_>> {
        let (mut places, process, thread) = (self.places(), process::id(), thread::current());
        let id = thread.id();
        places.retain(|place| place.process == process);
        // It has a place already in a nested call, or in one from a signal's handler.
        let is_nested = places.iter().any(|place| place.thread.id() == id);
        if !is_nested {
            places.push(Place { process, thread, access });
        } else if access == Access::Alone {
            return Err(PyRuntimeError::new_err("this thread is in the middle of using it"));
        }
        drop(places);

        let turn = Turn((!is_nested).then_some(self));
        let is_clear = |ahead: &Place| [ahead.access, access] == [Access::Shared; 2];
        while !self.places().iter().take_while(|place| place.thread.id() != id).all(is_clear) {
            py.detach(|| thread::park_timeout(Duration::from_millis(50)));
            is_patient()?;
        }
        Ok(turn)
    }

    fn places(&self) -> MutexGuard<'_, Vec<Place>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Some(turns) = self.0 else { return };
        let (mut places, id) = (turns.places(), thread::current().id());
        places.retain(|place| place.thread.id() != id);
        places.iter().for_each(|place| place.thread.unpark());
    }
}
