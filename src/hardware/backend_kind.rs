use std::{fmt, str::FromStr};

use crate::Error;

/// Which back end does the work. It prints and parses as `wgpu`, `cuda`, `cpu` or `reference`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// WGSL shaders on Vulkan, DX12, Metal, OpenGL or WebGPU.
    Wgpu,
    /// CUDA kernels on an NVIDIA card, in builds with the `cuda` feature.
    Cuda,
    /// Threaded SIMD on the host.
    Cpu,
    /// Plain scalar code that defines the right answer. Slow.
    Reference,
}

impl BackendKind {
    /// Whether its memory is apart from the host's.
    pub(crate) fn is_device(self) -> bool {
        matches!(self, Self::Wgpu | Self::Cuda)
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
            Self::Reference => "reference",
        })
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "wgpu" => Ok(Self::Wgpu),
            "cpu" => Ok(Self::Cpu),
            "reference" => Ok(Self::Reference),
            "cuda" => Ok(Self::Cuda),
            _ => Err(Error::setting(
                "backend",
                format!("must be auto, wgpu, cuda, cpu or reference, not {name:?}"),
            )),
        }
    }
}
