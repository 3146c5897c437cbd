//! Aligned memory: from the heap, from a file or, on Linux, in huge pages.

use std::ops::Range;

use crate::{Error, Result, backend::Placement, memory::zeroed};

/// A little more memory than was asked for, and the aligned part of it that is used.
pub(crate) struct Pages {
    source: Source,
    used: Range<usize>,
}

enum Source {
    Heap(Vec<u32>),
    #[cfg(any(target_os = "linux", all(feature = "io", not(target_family = "wasm"))))]
    Mapped(memmap2::MmapMut),
}

impl Pages {
    /// Zeros.
    pub fn allocate(len: usize, placement: Placement) -> Result<Self> {
        #[cfg(target_os = "linux")]
        if placement.is_streamed && len >= 1 << 20 {
            let map = anonymous(4 * len)?;
            // Where the advice is refused, the pages are merely small.
            _ = map.advise(memmap2::Advice::HugePage);
            return Ok(Self { source: Source::Mapped(map), used: 0..len });
        }
        let (source, alignment) = if placement.huge_pages {
            huge(len)?
        } else {
            let alignment = placement.alignment.bytes();
            (Source::Heap(zeroed(len + alignment / 4)?), alignment)
        };
        let address = source.words().as_ptr().addr();
        let start = (address.next_multiple_of(alignment) - address) / 4;
        Ok(Self { source, used: start..start + len })
    }

    /// Whole words of a file, each page of which is copied when it is first written.
    #[cfg(all(feature = "io", not(target_family = "wasm")))]
    pub fn map(file: &std::fs::File, bytes: Range<usize>) -> std::io::Result<Self> {
        let mut options = memmap2::MmapOptions::new();
        options.offset(bytes.start as u64).len(bytes.len()).no_reserve_swap();
        #[expect(unsafe_code, reason = "no mapping of a file can be proved safe")]
        // SAFETY: the words are only ever read as numbers, for which any bits are valid, and the
        // caller of `Dictionary::map` is told not to change the file meanwhile.
        let map = unsafe { options.map_copy(file) }?;
        Ok(Self { source: Source::Mapped(map), used: 0..bytes.len() / 4 })
    }

    pub fn words(&self) -> &[u32] {
        &self.source.words()[self.used.clone()]
    }

    pub fn words_mut(&mut self) -> &mut [u32] {
        let all = match &mut self.source {
            Source::Heap(words) => words.as_mut_slice(),
            #[cfg(any(target_os = "linux", all(feature = "io", not(target_family = "wasm"))))]
            Source::Mapped(map) => bytemuck::cast_slice_mut(map),
        };
        &mut all[self.used.clone()]
    }
}

impl Source {
    fn words(&self) -> &[u32] {
        match self {
            Self::Heap(words) => words,
            #[cfg(any(target_os = "linux", all(feature = "io", not(target_family = "wasm"))))]
            Self::Mapped(map) => bytemuck::cast_slice(map),
        }
    }
}

#[cfg(target_os = "linux")]
fn anonymous(bytes: usize) -> Result<memmap2::MmapMut> {
    memmap2::MmapMut::map_anon(bytes)
        .map_err(|cause| Error::OutOfMemory(format!("mapping {bytes} bytes: {cause}")))
}

/// Transparent huge pages for `len` words, and their alignment.
#[cfg(target_os = "linux")]
fn huge(len: usize) -> Result<(Source, usize)> {
    const PAGE: usize = 2 << 20;
    let bytes = (4 * len).next_multiple_of(PAGE);
    let mut map = anonymous(bytes + PAGE)?;
    let start = map.as_ptr().addr().next_multiple_of(PAGE) - map.as_ptr().addr();
    map.advise_range(memmap2::Advice::HugePage, start, bytes)
        .map_err(|cause| Error::Unsupported(format!("this kernel has no huge pages: {cause}")))?;
    // A first touch claims each page now, so that the layout's statistics are true from the start.
    map[start..][..bytes].iter_mut().step_by(PAGE).for_each(|byte| *std::hint::black_box(byte) = 0);
    Ok((Source::Mapped(map), PAGE))
}

#[cfg(not(target_os = "linux"))]
fn huge(_len: usize) -> Result<(Source, usize)> {
    Err(Error::Unsupported("huge pages are supported only on Linux".into()))
}
