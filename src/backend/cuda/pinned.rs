//! Page-locked memory, which a card copies from and to while the host and the kernels go on.
#![expect(unsafe_code, reason = "the card reads and writes this memory behind the compiler's back")]

use std::{ops::Range, sync::Arc};

use cudarc::driver::{CudaEvent, CudaStream, PinnedHostSlice, result, sys};

use super::driver::fault;
use crate::{Result, backend::View};

/// Words of pinned memory, and the stream that copies them.
///
/// The host reaches a range only through these methods, and its user lets a range's last copy end
/// before starting another.
pub(super) struct Pinned {
    pub stream: Arc<CudaStream>,
    memory: PinnedHostSlice<u32>,
}

/// A copy to the host that has been started.
pub(super) struct Arriving {
    range: Range<usize>,
    pub done: CudaEvent,
}

impl Pinned {
    pub fn new(stream: Arc<CudaStream>, len: usize) -> Result<Self> {
        // SAFETY: no word is read until it has been written. With no flag the host caches the
        // memory, without which reading it is very slow.
        let memory = unsafe { stream.context().alloc_pinned_with_flags(len, 0) }.map_err(fault)?;
        Ok(Self { stream, memory })
    }

    fn start_of(&mut self, range: &Range<usize>) -> Result<*mut u32> {
        assert!(range.start <= range.end && range.end <= self.memory.len());
        self.stream.context().bind_to_thread().map_err(fault)?;
        Ok(self.memory.as_mut_ptr().map_err(fault)?.wrapping_add(range.start))
    }

    /// Copies `words` here at `at`, and starts them on their way to the card.
    pub fn send(&mut self, at: usize, words: &[u32], to: &View) -> Result<CudaEvent> {
        let (start, len) = (self.start_of(&(at..at + words.len()))?, words.len().min(to.len));
        // SAFETY: the range is within the memory, which outlives the copy, and no earlier copy is
        // using it. The words fit the live view.
        unsafe {
            start.copy_from_nonoverlapping(words.as_ptr(), len);
            let staged = std::slice::from_raw_parts(start, len);
            result::memcpy_htod_async(to.address(), staged, self.stream.cu_stream())
        }
        .and_then(|()| self.stream.record_event(None))
        .map_err(fault)
    }

    /// Starts the views' words on their way here, end to end from `at`.
    pub fn fetch(&mut self, at: usize, from: &[View]) -> Result<Arriving> {
        let (mut end, stream) = (at, self.stream.cu_stream());
        for view in from.iter().filter(|view| view.len > 0) {
            let to = self.start_of(&(end..end + view.len))?;
            // SAFETY: the range is within the memory, which outlives the copy, and the view is live.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), view.address(), 4 * view.len, stream) }
                .result()
                .map_err(fault)?;
            end += view.len;
        }
        Ok(Arriving { range: at..end, done: self.stream.record_event(None).map_err(fault)? })
    }

    /// Waits for such a copy, and gives its words.
    pub fn arrived(&mut self, Arriving { range, done }: &Arriving) -> Result<&[u32]> {
        done.synchronize().map_err(fault)?;
        // SAFETY: the copy has written the whole range, and the borrow bars another from starting.
        Ok(unsafe { std::slice::from_raw_parts(self.start_of(range)?, range.len()) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // If this fails, the card is copying nothing any more.
        _ = self.stream.synchronize();
    }
}
