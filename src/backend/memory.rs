//! Names for a back end's memory. Offsets and lengths count 32-bit words.

use std::{collections::HashMap, ops::Range};

use super::{Backend, Readback, host::HostBuffer, wgpu::WgpuBuffer};
use crate::{
    Result,
    memory::{Alignment, Arena, Extent, Size, split},
    numbers::{BLOCK, Packing},
    sort::sort_by_key,
};

/// How an arena's memory is laid out and obtained.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    pub alignment: Alignment,
    pub huge_pages: bool,
    /// Whether it is filled at once and then read whole, again and again. In small pages, the faults
    /// would take longer than the filling.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a choice"))]
    pub is_streamed: bool,
}

impl Placement {
    pub fn streamed() -> Self {
        Self { is_streamed: true, ..Self::default() }
    }
}

/// A shared handle to one allocation. Handles are equal if they name the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Buffer {
    Host(HostBuffer),
    Wgpu(WgpuBuffer),
    #[cfg(feature = "cudarc")]
    Cuda(super::cuda::CudaBuffer),
}

impl Buffer {
    pub fn len(&self) -> usize {
        match self {
            Self::Host(buffer) => buffer.len(),
            Self::Wgpu(buffer) => usize::try_from(buffer.size() / 4).unwrap_or(usize::MAX),
            #[cfg(feature = "cudarc")]
            Self::Cuda(buffer) => (buffer.bytes() / 4) as usize,
        }
    }

    pub fn host(&self) -> &HostBuffer {
        let Self::Host(buffer) = self else { unreachable!("a device's buffer reached the host") };
        buffer
    }

    pub fn wgpu(&self) -> &wgpu::Buffer {
        let Self::Wgpu(buffer) = self else { unreachable!("another's buffer reached wgpu") };
        buffer
    }

    #[cfg(feature = "cudarc")]
    pub fn cuda(&self) -> &super::cuda::CudaBuffer {
        let Self::Cuda(buffer) = self else { unreachable!("another's buffer reached CUDA") };
        buffer
    }

    /// Notes that the caller may now have bound it, or have commands that use it.
    pub fn share(&self) {
        if let Self::Wgpu(buffer) = self {
            buffer.share();
        }
    }

    /// Has wgpu free it once the work that has been submitted is done, and refuse any other.
    pub fn destroy(&self) {
        if let Self::Wgpu(buffer) = self {
            buffer.destroy();
        }
    }

    pub fn whole(self) -> View {
        View { offset: 0, len: self.len(), buffer: self }
    }
}

/// Consecutive words of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub buffer: Buffer,
    pub offset: usize,
    pub len: usize,
}

impl View {
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    #[cfg(feature = "cudarc")]
    pub fn address(&self) -> u64 {
        self.buffer.cuda().address() + 4 * self.offset as u64
    }

    pub fn binding(&self) -> wgpu::BindingResource<'_> {
        let (offset, size) = (4 * self.offset as u64, wgpu::BufferSize::new(4 * self.len as u64));
        wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: self.buffer.wgpu(),
            offset,
            size,
        })
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        debug_assert!(range.end <= self.len);
        Self { buffer: self.buffer.clone(), offset: self.offset + range.start, len: range.len() }
    }
}

/// A sequence of words that may lie in several pieces, none of them empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Array {
    views: Vec<View>,
    pub packing: Packing,
}

impl From<View> for Array {
    fn from(view: View) -> Self {
        Self { views: Vec::from_iter((view.len > 0).then_some(view)), packing: Packing::F32 }
    }
}

impl Array {
    /// Arrays of zeros, packed together into an arena.
    pub fn arena(
        backend: &dyn Backend,
        label: &str,
        sizes: &[Size],
        placement: Placement,
    ) -> Result<Vec<Self>> {
        backend.require_room(&label, 0, sizes.iter().map(|size| size.bytes()).sum())?;
        let arena = Arena::pack(sizes, placement.alignment, &backend.limits())?;
        let buffers = arena.buffers.iter().map(|&len| backend.allocate(label, len, placement));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let view = |&Extent { buffer, offset, len }: &Extent| View {
            buffer: buffers[buffer].clone(),
            offset,
            len,
        };
        let array = |(pieces, size): (&Vec<_>, &Size)| Self {
            views: pieces.iter().map(view).collect(),
            packing: size.packing,
        };
        Ok(arena.tensors.iter().zip(sizes).map(array).collect())
    }

    /// One array of zeros, cut only between rows if a row fits a binding.
    pub fn matrix(backend: &dyn Backend, label: &str, rows: usize, width: usize) -> Result<Self> {
        Self::matrix_in(backend, label, (rows, width), Placement::default())
    }

    /// The same for what a search reads of each atom.
    pub fn streamed(backend: &dyn Backend, label: &str, rows: usize, width: usize) -> Result<Self> {
        Self::matrix_in(backend, label, (rows, width), Placement::streamed())
    }

    fn matrix_in(
        backend: &dyn Backend,
        label: &str,
        (rows, width): (usize, usize),
        placement: Placement,
    ) -> Result<Self> {
        let size = Size { len: rows.saturating_mul(width), width, packing: Packing::F32 };
        Ok(Self::arena(backend, label, &[size], placement)?.remove(0))
    }

    /// Its words, and then another's.
    pub fn followed_by(&self, rest: &Self) -> Self {
        Self { views: [self.views(), rest.views()].concat(), packing: self.packing }
    }

    pub fn packed(self, packing: Packing) -> Self {
        Self { packing, ..self }
    }

    /// In words.
    pub fn len(&self) -> usize {
        self.views.iter().map(|view| view.len).sum()
    }

    pub fn views(&self) -> &[View] {
        &self.views
    }

    /// Each piece, after the range of the array that it holds.
    pub fn pieces(&self) -> impl Iterator<Item = (Range<usize>, &View)> {
        self.views.iter().scan(0, |start, view| {
            *start += view.len;
            Some((*start - view.len..*start, view))
        })
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let overlaps = self.pieces().filter_map(|(held, view)| {
            let (start, end) = (range.start.max(held.start), range.end.min(held.end));
            (start < end).then(|| view.slice(start - held.start..end - held.start))
        });
        Self { views: overlaps.collect(), packing: self.packing }
    }

    pub fn slice_rows(&self, rows: Range<usize>, width: usize) -> Self {
        self.slice(rows.start * width..rows.end * width)
    }

    /// Its first `len` numbers in runs of at most `most_words`, each after the numbers that it holds. A
    /// run is short enough for a kernel to index in 32 bits.
    pub fn parts(
        &self,
        len: usize,
        most_words: usize,
    ) -> impl Iterator<Item = (Range<usize>, View)> {
        let packing = self.packing;
        let most = packing.room(most_words).min(1 << 30) / BLOCK * BLOCK;
        self.pieces().flat_map(move |(held, view)| {
            split(packing.room(held.start)..packing.room(held.end).min(len), most).map(
                move |part| {
                    let [start, end] =
                        [part.start, part.end].map(|at| packing.words(at) - held.start);
                    (part, view.slice(start..end))
                },
            )
        })
    }

    /// Whether it is in slices of the caller's that are not lent just now.
    pub fn is_away(&self) -> bool {
        let is_away =
            |view: &View| matches!(&view.buffer, Buffer::Host(b) if b.read().words().is_err());
        self.views.iter().any(is_away)
    }

    /// Whether it is cut only between blocks.
    pub fn has_whole_blocks(&self) -> bool {
        self.packing.is_packed() || self.pieces().all(|(held, _)| held.start % BLOCK == 0)
    }

    /// The longest view that starts at word `start`, which must exist.
    pub fn run_from(&self, start: usize) -> View {
        let (held, view) = self.pieces().find(|(held, _)| start < held.end).expect("in the array");
        view.slice(start - held.start..view.len)
    }

    /// Matching views of two equally long arrays, each of at most `max_len` words.
    pub fn zip<'a>(&'a self, other: &'a Self, max_len: usize) -> impl Iterator<Item = [View; 2]> {
        let (mut start, end) = (0, self.len());
        std::iter::from_fn(move || {
            let runs = (start < end).then(|| [self.run_from(start), other.run_from(start)])?;
            let len = runs[0].len.min(runs[1].len).min(max_len);
            start += len;
            Some(runs.map(|run| run.slice(0..len)))
        })
    }

    /// A number that differs whenever the words may, if the back end can tell.
    pub fn version(&self) -> Option<u64> {
        let version = |view: &View| match &view.buffer {
            Buffer::Host(buffer) => Some(buffer.read().version),
            _ => None,
        };
        self.views.iter().map(version).sum()
    }

    /// Fetches its first `len` numbers.
    pub fn read(&self, backend: &dyn Backend, len: usize) -> Result<Readback<Vec<f32>>> {
        let packing = self.packing;
        let words = backend.read(&self.views)?;
        Ok(match packing {
            Packing::F32 => words.map(|words| Ok(bytemuck::cast_vec(words))),
            _ => words.map(move |words| Ok(packing.unpack(&words, len))).handling(len),
        })
    }

    pub fn write(&self, backend: &dyn Backend, words: &[u32]) -> Result<()> {
        self.pieces().try_for_each(|(held, view)| backend.write(view, &words[held]))
    }

    /// Sets every word of a newly allocated array.
    pub fn initialise(&self, backend: &dyn Backend, word: u32) -> Result<()> {
        const BATCH: usize = 1 << 20;
        if word == 0 {
            return Ok(());
        }
        let words = vec![word; self.len().min(BATCH)];
        split(0..self.len(), BATCH).try_for_each(|part| self.slice(part).write(backend, &words))
    }
}

/// The labels of two views that share a word, if any do and one of them is written.
pub(crate) fn find_overlap<'a, L: Copy>(
    views: impl IntoIterator<Item = (L, &'a View, bool)>,
) -> Option<[L; 2]> {
    let (mut numbers, mut spans) = (HashMap::new(), Vec::new());
    for (label, view, is_written) in views.into_iter().filter(|(_, view, _)| view.len > 0) {
        let next = numbers.len();
        let buffer = *numbers.entry(&view.buffer).or_insert(next);
        spans.push(((buffer, view.offset), (buffer, view.range().end), label, is_written));
    }
    sort_by_key(&mut spans, |&(start, ..)| start);
    // Of the views that reach a later one's start, one that is written is the only one.
    let (mut furthest, spans) = (*spans.first()?, &spans[1..]);
    for &span @ (start, end, label, is_written) in spans {
        if start < furthest.1 && (is_written || furthest.3) {
            return Some([furthest.2, label]);
        }
        if end > furthest.1 {
            furthest = span;
        }
    }
    None
}
