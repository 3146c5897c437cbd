//! A fork waits for the calls that are under way, so that the child finds no object locked or half
//! changed.

use std::cell::Cell;

use pyo3::prelude::*;

use crate::turns::{Access, Turn, Turns};

static CALLS: Turns = Turns::new();

thread_local! {
    static FORKING: Cell<Option<Turn<'static>>> = const { Cell::new(None) };
}

/// Keeps forks waiting for as long as it lives.
pub fn hold_back(py: Python<'_>) -> PyResult<Turn<'static>> {
    CALLS.take(py, Access::Shared, || Ok(()))
}

#[pyfunction]
pub fn before_fork(py: Python<'_>) -> PyResult<()> {
    FORKING.set(Some(CALLS.take(py, Access::Alone, || Ok(()))?));
    Ok(())
}

#[pyfunction]
pub fn after_fork() {
    FORKING.set(None);
}
