//! The library's errors as JavaScript's, each with the `kind` that `../src/errors.ts` describes.

use wasm_bindgen::prelude::*;
use wgfuse::{Error, Limit};

pub struct Failure(JsValue);

impl Failure {
    fn new(kind: &str, message: impl ToString) -> Self {
        let error = js_sys::Error::new(&message.to_string());
        _ = js_sys::Reflect::set(&error, &"kind".into(), &kind.into());
        Self(error.into())
    }
}

pub fn invalid(problem: impl ToString) -> Failure {
    Failure::new("setting", problem)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Tensor { .. } | Error::UnknownTensor(_) => "tensor",
            Error::UnknownId(_) => "unknownId",
            Error::Shape(_) => "shape",
            Error::Stale(_) => "stale",
            Error::Unavailable(_) => "unavailable",
            Error::Unsupported(_) => "unsupported",
            Error::Limit(Limit::Matches { .. }) => "cap",
            Error::Limit(_) => "limit",
            Error::Budget { .. } => "budget",
            Error::OutOfMemory(_) => "outOfMemory",
            Error::Device(_) => "device",
            Error::Format { .. } => "format",
            Error::Version { .. } => "version",
            Error::Mismatch(_) => "mismatch",
            Error::Data(_) => "data",
            _ => "setting",
        };
        Self::new(kind, error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        invalid(error)
    }
}

/// What the page's own code threw.
impl From<JsValue> for Failure {
    fn from(thrown: JsValue) -> Self {
        Self(thrown)
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(error): Failure) -> Self {
        error
    }
}
