use pyo3::prelude::*;
use wgfuse::{BackendKind, cudarc::driver::CudaContext};

use crate::{error::Result, pool};

#[pyclass(frozen)]
pub struct Engine(pub wgfuse::Engine);

#[pymethods]
impl Engine {
    /// With no name, it is as `WGFUSE_BACKEND` says, or else the best.
    #[new]
    fn new(py: Python<'_>, backend: Option<&str>) -> Result<Self> {
        let kind = backend.map(str::parse::<BackendKind>).transpose()?;
        let builder = kind.into_iter().fold(wgfuse::Engine::builder(), |it, kind| it.backend(kind));
        pool::run(py, || Ok(Self(builder.build()?)))
    }

    /// On one of PyTorch's streams.
    #[staticmethod]
    fn on_stream(py: Python<'_>, device: usize, stream: usize) -> Result<Self> {
        pool::run(py, || {
            let context = CudaContext::new(device)
                .map_err(|cause| wgfuse::Error::Device(cause.to_string()))?;
            #[expect(unsafe_code, reason = "the stream is another library's")]
            // SAFETY: PyTorch's streams are in the device's primary context, and it never destroys
            // them. Work on one stream needs no other ordering.
            let stream = unsafe {
                context.wrap_borrowed_stream(std::ptr::with_exposed_provenance_mut(stream))
            };
            Ok(Self(wgfuse::Engine::from_cuda(&stream)?))
        })
    }

    #[getter]
    fn backend(&self) -> String {
        self.0.backend().to_string()
    }
}
