use pyo3::prelude::*;
use wgfuse::{BackendKind, cudarc::driver::CudaContext};

use crate::{aside::Aside, error::Result, pool};

#[pyclass(frozen)]
pub struct Engine(Aside<wgfuse::Engine>);

impl Engine {
    fn of(engine: wgfuse::Engine) -> Self {
        Self(Aside::new(&engine.clone(), engine))
    }

    pub fn engine(&self) -> Result<&wgfuse::Engine> {
        self.0.get()
    }
}

#[pymethods]
impl Engine {
    /// With no name, it is as `WGFUSE_BACKEND` says, or else the best. CUDA takes this card.
    #[new]
    fn new(py: Python<'_>, backend: Option<&str>, card: usize) -> Result<Self> {
        let kind = backend.map(str::parse::<BackendKind>).transpose()?;
        let mut builder = wgfuse::Engine::builder().cuda_card(card);
        if let Some(kind) = kind {
            builder = builder.backend(kind);
        }
        pool::run(py, || Ok(Self::of(builder.build()?)))
    }

    /// On one of PyTorch's streams.
    #[staticmethod]
    fn on_stream(py: Python<'_>, device: usize, stream: usize) -> Result<Self> {
        pool::run_for_torch(py, BackendKind::Cuda, || {
            let context = CudaContext::new(device)
                .map_err(|cause| wgfuse::Error::Device(cause.to_string()))?;
            #[expect(unsafe_code, reason = "the stream is another library's")]
            // SAFETY: PyTorch's streams are in the device's primary context, and it never destroys
            // them. Work on one stream needs no other ordering.
            let stream = unsafe {
                context.wrap_borrowed_stream(std::ptr::with_exposed_provenance_mut(stream))
            };
            Ok(Self::of(wgfuse::Engine::from_cuda(&stream)?))
        })
    }

    #[getter]
    fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    #[getter]
    fn passed_over(&self) -> Result<Vec<String>> {
        Ok(self.engine()?.passed_over().into())
    }
}
