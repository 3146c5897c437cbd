//! The one error type.

use std::fmt::Display;

use burn::tensor::{DType, wgpu::WgpuInitError};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Bad input is refused before the model or the optimizer changes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// burn could not open the device.
    #[error(transparent)]
    Open(#[from] WgpuInitError),
    /// No parameter of the model requires a gradient.
    #[error("no parameter requires a gradient: is the model on `device.autodiff()`?")]
    NothingToTrain,
    /// A parameter or its gradient is on another device, or another of burn's back ends.
    #[error("{0:?} or its gradient is not on the optimizer's device")]
    OtherDevice(String),
    /// A parameter or its gradient is not f32.
    #[error("{name:?} or its gradient is {found:?}, not F32")]
    #[non_exhaustive]
    Precision {
        /// The parameter.
        name: String,
        /// The type of its elements.
        found: DType,
    },
    /// A parameter or its gradient has a shape other than the optimizer's.
    #[error("{name:?} or its gradient has shape {found:?}, but the optimizer has {expected:?}")]
    #[non_exhaustive]
    Shape {
        /// The parameter.
        name: String,
        /// The shape in the optimizer.
        expected: Vec<usize>,
        /// The shape that was given.
        found: Vec<usize>,
    },
    /// A parameter has a gradient, but was frozen or absent when the optimizer was built.
    #[error("{0:?} has a gradient, but is not in the optimizer: add it with `edit`")]
    Unknown(String),
    /// The model lacks one of the optimizer's tensors.
    #[error("the model has no parameter {0:?}: remove it from the optimizer with `edit`")]
    Missing(String),
    /// Two parameters have one path, as a hand-written `Module` may give them.
    #[error("two parameters are named {0:?}")]
    Ambiguous(String),
    /// Two parameters have one id but are separate tensors, so burn gives only one's gradient.
    #[error("{0:?} and {1:?} share an id but not a tensor: tie them again, or give one a new id")]
    Untied(String, String),
    /// Some gradients are for no parameter of this model.
    #[error("{0} of the gradients belong to no parameter of this model")]
    StrayGradients(usize),
    /// burn or wgpu failed.
    #[error("the device failed: {0}")]
    Device(String),
    /// wgfuse refused or failed.
    #[error(transparent)]
    Wgfuse(#[from] wgfuse::Error),
}

impl Error {
    pub(crate) fn device(cause: impl Display) -> Self {
        Self::Device(cause.to_string())
    }
}
