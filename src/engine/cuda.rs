//! Engines on NVIDIA cards.

use std::sync::Arc;

use cudarc::driver::CudaStream;

use super::{Device, Engine, EngineBuilder, Handles};
use crate::{
    BackendKind, Error, Result,
    backend::cuda::{self, Cuda},
};

impl Engine {
    /// Runs on the caller's stream, where its work takes its turn among the caller's own. It waits
    /// for the stream once, while it tests the card's tensor cores.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if the driver is older than CUDA 12.0; [`Error::Device`] if it refuses
    /// the kernels; [`Error::Unsupported`] for the per-thread stream.
    pub fn from_cuda(stream: &Arc<CudaStream>) -> Result<Self> {
        if stream.cu_stream() == stream.context().per_thread_stream().cu_stream() {
            let problem = "the per-thread stream would not order an engine's work across threads";
            return Err(Error::Unsupported(problem.into()));
        }
        Self::builder().on_stream(stream.clone(), true)
    }

    /// The stream of a cuda engine, for the caller's own kernels and allocations.
    pub fn cuda(&self) -> Option<&Arc<CudaStream>> {
        let Handles::Cuda(stream) = &self.device()?.handles else { return None };
        Some(stream)
    }

    /// Refuses `what` unless this is a cuda engine.
    pub(crate) fn require_cuda(&self, what: &str) -> Result<&Arc<CudaStream>> {
        let problem = || format!("{what} needs the cuda back end, not {}", self.backend());
        self.cuda().ok_or_else(|| crate::Error::Unsupported(problem()))
    }
}

impl EngineBuilder {
    /// Has CUDA use this card, counted from 0 among those that `CUDA_VISIBLE_DEVICES` leaves. The
    /// default is the first.
    pub fn cuda_card(mut self, card: usize) -> Self {
        self.card = card;
        self
    }

    pub(super) fn open_cuda(&self, named: bool) -> Result<Engine> {
        self.on_stream(cuda::open(self.card)?, named)
    }

    /// An engine on the card, or why it cannot be had, if there is a card.
    pub(super) fn try_cuda(&self) -> Option<Result<Engine>> {
        cuda::has_card().then(|| self.open_cuda(false))
    }

    fn on_stream(&self, stream: Arc<CudaStream>, named: bool) -> Result<Engine> {
        let backend = Arc::new(Cuda::new(stream.clone(), self.limits_or(Cuda::LIMITS)?)?);
        let name = stream.context().name().unwrap_or_default();
        let (rates, handles) = (cuda::rates(stream.context())?.into(), Handles::Cuda(stream));
        let device = Some(Device { handles, rates, named, host: self.beside_a_device()? });
        Ok(Engine::new(backend.into(), BackendKind::Cuda, name, device))
    }
}
