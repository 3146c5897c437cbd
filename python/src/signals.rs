//! Work that a signal must not cut in two. Python runs a signal's handler only on the main thread, and
//! only between its own instructions.

use std::{panic::resume_unwind, thread};

use pyo3::{exceptions::PyException, prelude::*};

/// Makes each call in turn. A handler can run only within one that reaches Python's instructions after
/// all. If that ends it with the like of KeyboardInterrupt, it is made again, and that is raised last.
#[pyfunction]
pub fn call_all(py: Python<'_>, calls: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
    let mut outcome = Ok(());
    for call in calls {
        while let Err(error) = call.call0() {
            if error.is_instance_of::<PyException>(py) {
                return Err(error);
            }
            outcome = Err(error);
        }
    }
    outcome
}

/// Makes a call on another thread, and waits for it.
#[pyfunction]
pub fn call_aside(py: Python<'_>, call: Py<PyAny>) -> PyResult<()> {
    let call = || Python::attach(|py| call.call0(py).map(drop));
    let joined = py.detach(|| thread::scope(|scope| scope.spawn(call).join()));
    joined.unwrap_or_else(|panic| resume_unwind(panic))
}
