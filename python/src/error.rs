//! The library's errors as Python's own.

use pyo3::{PyErr, exceptions::*};
use wgfuse::Error;

pyo3::create_exception!(
    wgfuse,
    TooManyMatches,
    PyValueError,
    "A range search has more than `max_results` matches."
);

pyo3::create_exception!(wgfuse, Diverged, PyRuntimeError, "A training run has diverged.");

pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn is<Exception: pyo3::PyTypeInfo>(&self, py: pyo3::Python<'_>) -> bool {
        self.0.is_instance_of::<Exception>(py)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(match error {
            // Given a number, it becomes the subclass for that, such as FileNotFoundError.
            Error::Io { path, cause, .. } => match cause.raw_os_error() {
                Some(number) if cfg!(unix) => {
                    PyOSError::new_err((number, cause.to_string(), path.into_os_string()))
                }
                _ => std::io::Error::new(cause.kind(), message).into(),
            },
            Error::UnknownTensor(_) | Error::UnknownGroup(_) | Error::UnknownId(_) => {
                PyKeyError::new_err(message)
            }
            Error::Diverged(_) => Diverged::new_err(format!("{message}: lower lr")),
            Error::Interrupted => PyKeyboardInterrupt::new_err(message),
            Error::Unsupported(_) => PyNotImplementedError::new_err(message),
            Error::OutOfMemory(_) => PyMemoryError::new_err(message),
            Error::Unavailable(_) | Error::Device(_) | Error::Stale(_) => {
                PyRuntimeError::new_err(message)
            }
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(Failure(error): Failure) -> Self {
        error
    }
}

pub fn invalid(problem: impl ToString) -> Failure {
    PyValueError::new_err(problem.to_string()).into()
}
