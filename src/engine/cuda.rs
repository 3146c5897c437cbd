//! Engines on NVIDIA cards.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::{Device, Engine, EngineBuilder, Handles, Inner};
use crate::{
    BackendKind, Profile, Result,
    backend::cuda::{self, Cuda},
};

impl Engine {
    /// Runs on the caller's stream, where its work takes its turn among the caller's own.
    ///
    /// # Errors
    /// [`Error::Unavailable`](crate::Error::Unavailable) if the driver is older than CUDA 12.0;
    /// [`Error::Device`](crate::Error::Device) if it refuses the kernels.
    pub fn from_cuda(stream: &Arc<CudaStream>) -> Result<Self> {
        Self::builder().on_stream(stream.clone(), true)
    }

    /// The stream of a cuda engine, for the caller's own kernels and allocations.
    pub fn cuda(&self) -> Option<&Arc<CudaStream>> {
        let Handles::Cuda(stream) = &self.device()?.handles else { return None };
        Some(stream)
    }
}

impl EngineBuilder {
    pub(super) fn open_cuda(&self, named: bool) -> Result<Engine> {
        self.on_stream(cuda::open()?, named)
    }

    fn on_stream(&self, stream: Arc<CudaStream>, named: bool) -> Result<Engine> {
        let backend = Arc::new(Cuda::new(stream.clone(), self.limits_or(Cuda::LIMITS)?)?);
        let name = stream.context().name().unwrap_or_default();
        let (handles, profile) = (Handles::Cuda(stream), Profile::Hardware);
        let device = Some(Device { handles, profile, named, host: self.beside_a_device()? });
        Ok(Engine(Arc::new(Inner { backend, kind: BackendKind::Cuda, name, device })))
    }
}
