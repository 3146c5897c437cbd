use std::ops::Range;

use wgpu::BufferUsages;

use crate::{
    Engine, Error, Result,
    backend::{Array, Buffer, View, wgpu::WgpuBuffer},
};

/// Bytes of one of the caller's own buffers, for wgfuse to work on in place.
///
/// **The buffer must be of the engine's own device**, so use [`Engine::from_wgpu`] or take the device
/// from [`Engine::wgpu`]: wgpu cannot tell another instance's buffer from one of its own.
///
/// The buffer needs [`BufferUsages::STORAGE`], and the range may start at any multiple of 4. No
/// byte outside it is ever changed. A `&wgpu::Buffer` converts into its whole range.
///
/// ```
/// use wgfuse::{BufferRange, Engine, Params, wgpu};
///
/// /// `model` holds 100 weights, then their gradient.
/// fn declare(engine: &Engine, model: &wgpu::Buffer) -> wgfuse::Result<Params> {
///     let [weights, gradient] = [0..400, 400..800].map(|bytes| BufferRange::new(model, bytes));
///     Params::builder().add_buffers("w", [100], weights, gradient).build(engine)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct BufferRange {
    pub(super) buffer: Buffer,
    pub(super) bytes: Range<u64>,
}

impl BufferRange {
    /// These bytes of `buffer`. They are checked where the range is used.
    pub fn new(buffer: &wgpu::Buffer, bytes: Range<u64>) -> Self {
        Self { buffer: Buffer::Wgpu(WgpuBuffer::borrowed(buffer)), bytes }
    }

    /// The whole words in the range.
    pub(crate) fn words(&self) -> usize {
        (self.bytes.end.saturating_sub(self.bytes.start) / 4) as usize
    }

    /// The range as `len` words, to hold `role` of the tensor `name`.
    pub(crate) fn array(
        &self,
        engine: &Engine,
        name: &str,
        role: &str,
        len: usize,
    ) -> Result<Array> {
        let (Range { start, end }, size) = (self.bytes.clone(), 4 * self.buffer.len() as u64);
        let refuse = |problem: String| {
            Err(Error::tensor(name, format!("has its {role} in bytes {start}..{end}, {problem}")))
        };
        if start % 4 != 0 {
            return refuse("which do not start at a multiple of 4".into());
        }
        if end.checked_sub(start) != Some(4 * len as u64) {
            return refuse(format!("but its shape takes {} bytes", 4 * len as u64));
        }
        if end > size || usize::try_from(end / 4).is_err() {
            return refuse(format!("past the end of a buffer of {size}"));
        }
        #[cfg(feature = "cudarc")]
        if let Buffer::Cuda(buffer) = &self.buffer {
            if !buffer.is_on(engine.require_cuda("memory on a card")?) {
                return refuse("of memory on another stream than the engine's".into());
            }
            if !buffer.address().is_multiple_of(4) {
                return refuse("from an address that is not a multiple of 4".into());
            }
        }
        if let Buffer::Wgpu(buffer) = &self.buffer {
            engine.require_wgpu("a buffer of the caller's")?;
            if !buffer.usage().contains(BufferUsages::STORAGE) {
                return refuse("of a buffer without BufferUsages::STORAGE".into());
            }
        }
        Ok(View { buffer: self.buffer.clone(), offset: (start / 4) as usize, len }.into())
    }
}

impl From<&wgpu::Buffer> for BufferRange {
    fn from(buffer: &wgpu::Buffer) -> Self {
        Self::new(buffer, 0..buffer.size())
    }
}

/// Refuses to copy from or to a buffer of the caller's that does not allow it.
pub(crate) fn require_usage(array: &Array, name: &str, usage: BufferUsages) -> Result<()> {
    let lacks = |view: &View| matches!(&view.buffer, Buffer::Wgpu(b) if !b.usage().contains(usage));
    if array.views().iter().any(lacks) {
        let flags: Vec<_> = usage.iter_names().map(|(flag, _)| flag).collect();
        let problem = format!("is in a buffer without BufferUsages::{}", flags.join(" | "));
        return Err(Error::tensor(name, problem));
    }
    Ok(())
}
