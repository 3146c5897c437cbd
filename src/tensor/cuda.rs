//! Sharing memory with the caller's own CUDA code.

use std::{ops::Range, sync::Arc};

use cudarc::driver::{CudaSlice, CudaStream};

use super::{BufferRange, Tensor};
#[cfg(doc)]
use crate::Error;
use crate::{
    Result,
    backend::{Buffer, cuda::CudaBuffer},
};

impl BufferRange {
    /// These bytes of a slice on the engine's stream, which wgfuse keeps alive while it needs them.
    /// An `&Arc<CudaSlice<_>>` converts into its whole range.
    ///
    /// cudarc is not told of wgfuse's work on the slice, so synchronise the engine's stream before
    /// using it on another.
    pub fn from_cuda<T: Send + Sync + 'static>(
        slice: &Arc<CudaSlice<T>>,
        bytes: Range<u64>,
    ) -> Self {
        Self { buffer: Buffer::Cuda(CudaBuffer::of(slice)), bytes }
    }

    /// Memory on a card that another library owns, for an engine on `stream`.
    ///
    /// # Safety
    /// The bytes must stay allocated until the last work on them has run, and may overlap no other
    /// range that the same step or search writes.
    #[expect(unsafe_code, reason = "only the caller knows how long the memory lives")]
    pub unsafe fn from_cuda_address(stream: &Arc<CudaStream>, address: u64, bytes: u64) -> Self {
        Self { buffer: Buffer::Cuda(CudaBuffer::borrowed(stream, address, bytes)), bytes: 0..bytes }
    }
}

impl<T: Send + Sync + 'static> From<&Arc<CudaSlice<T>>> for BufferRange {
    fn from(slice: &Arc<CudaSlice<T>>) -> Self {
        Self::from_cuda(slice, 0..slice.num_bytes() as u64)
    }
}

impl Tensor {
    /// Where it lies on the card, for the caller's kernels on the engine's stream. The address is
    /// good for as long as this handle lives and is not stale.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless the engine is cuda's; [`Error::Tensor`] if it is empty, or was
    /// cut into pieces by [lowered limits](crate::EngineBuilder::limits).
    pub fn cuda_address(&self) -> Result<u64> {
        self.engine.require_cuda("an address on a card")?;
        self.in_one_piece().map(|view| view.address())
    }
}
