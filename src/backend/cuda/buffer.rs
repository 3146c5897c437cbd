use std::{
    any::Any,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

/// A shared handle to memory on a card. Handles are equal if they start at the same address.
#[derive(Clone)]
pub(crate) struct CudaBuffer(Arc<Shared>);

struct Shared {
    address: u64,
    bytes: u64,
    stream: Arc<CudaStream>,
    /// Keeps the memory allocated.
    _owner: Arc<dyn Any + Send + Sync>,
}

impl CudaBuffer {
    pub fn of<T: Send + Sync + 'static>(slice: &Arc<CudaSlice<T>>) -> Self {
        let (stream, (address, _)) = (slice.stream().clone(), slice.device_ptr(slice.stream()));
        let bytes = slice.num_bytes() as u64;
        Self(Arc::new(Shared { address, bytes, stream, _owner: slice.clone() }))
    }

    /// Memory that the caller vouches for.
    pub fn borrowed(stream: &Arc<CudaStream>, address: u64, bytes: u64) -> Self {
        Self(Arc::new(Shared { address, bytes, stream: stream.clone(), _owner: Arc::new(()) }))
    }

    pub fn address(&self) -> u64 {
        self.0.address
    }

    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    pub fn is_on(&self, stream: &CudaStream) -> bool {
        self.0.stream.cu_stream() == stream.cu_stream()
            && self.0.stream.context() == stream.context()
    }
}

impl PartialEq for CudaBuffer {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for CudaBuffer {}

impl Hash for CudaBuffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Debug for CudaBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CudaBuffer({} bytes at {:#x})", self.bytes(), self.address())
    }
}
