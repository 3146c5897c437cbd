//! Gathers chunks into segments: the most that one dispatch can bind.

use super::chunks::{Chunk, Packings, Slots, slot};
use crate::{hardware::Limits, memory::Extent, numbers::BLOCK, rules::Family, sort::sort_by_key};

/// Chunks of one family that share their bindings.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub family: Family,
    /// Which of Muon's waves it is in, if any.
    pub wave: Option<usize>,
    /// Whether the f32 arrays can be read as whole, aligned vectors of four. Others go by the word.
    pub vector: bool,
    pub packings: Packings,
    /// The binding that each array is reached through. Any two are equal or do not overlap,
    /// because a dispatch may not bind the same bytes twice for writing.
    pub windows: Slots<Extent>,
    /// Indices into the step's chunks.
    pub chunks: Vec<usize>,
}

/// The longest chunk that fits one binding even if all its numbers lie side by side.
pub(crate) fn max_chunk_len(limits: &Limits) -> usize {
    const PREFERRED: usize = 4096;
    (limits.binding / slot::BEGUN - limits.alignment).min(PREFERRED) / BLOCK * BLOCK
}

/// Plans the dispatches for `chunks`, given each tensor's family and wave, and each buffer's length.
pub(crate) fn plan(
    chunks: &[Chunk],
    family: impl Fn(usize) -> (Family, Option<usize>),
    buffers: &[usize],
    limits: &Limits,
) -> Vec<Segment> {
    let kind = |chunk: &Chunk| {
        let places = |packed: bool| {
            let all = chunk.places.into_iter().zip(chunk.packings);
            all.filter_map(move |(place, packing)| place.filter(|_| packing.is_packed() == packed))
        };
        // Arrays in one buffer may come to share a binding, which has one type.
        let vector = places(false).all(|(buffer, offset)| {
            offset % 4 == 0
                && offset + chunk.len.next_multiple_of(4) <= buffers[buffer]
                && places(true).all(|(other, _)| other != buffer)
        });
        (family(chunk.tensor), vector, chunk.packings, chunk.places.map(|place| Some(place?.0)))
    };
    let mut order: Vec<_> = chunks.iter().enumerate().map(|(i, chunk)| (kind(chunk), i)).collect();
    sort_by_key(&mut order, |&(kind, i)| (kind, chunks[i].places[slot::WEIGHTS]));

    let mut segments: Vec<Segment> = Vec::new();
    for alike in order.chunk_by(|a, b| a.0 == b.0) {
        let earlier = segments.len();
        for &(((family, wave), vector, packings, _), index) in alike {
            let own = windows(&chunks[index], vector, limits);
            if let Some(open) = segments[earlier..].last_mut()
                && let joined =
                    unite(std::array::from_fn(|s| Some(hull(open.windows[s]?, own[s]?))))
                && joined.iter().flatten().all(|window| window.len <= limits.binding)
            {
                open.windows = joined;
                open.chunks.push(index);
            } else {
                segments.push(Segment {
                    family,
                    wave,
                    vector,
                    packings,
                    windows: unite(own),
                    chunks: vec![index],
                });
            }
        }
    }
    share_gradients(&mut segments, limits);
    segments
}

/// Gives neighbours one window on their gradients where that fits, so that one dispatch can measure
/// them all, however their other arrays are spread.
fn share_gradients(segments: &mut [Segment], limits: &Limits) {
    let alone = |segment: &Segment| {
        let own = segment.windows[slot::GRADIENT]?;
        let neighbours = segment.windows.iter().flatten().filter(|it| it.buffer == own.buffer);
        (neighbours.count() == 1).then_some(own)
    };
    let buffer = |segment: &Segment| Some(alone(segment)?.buffer);
    for alike in segments.chunk_by_mut(|a, b| buffer(a).is_some() && buffer(a) == buffer(b)) {
        let all = alike.iter().filter_map(alone).reduce(hull);
        if let Some(all) = all.filter(|all| all.len <= limits.binding) {
            alike.iter_mut().for_each(|segment| segment.windows[slot::GRADIENT] = Some(all));
        }
    }
}

/// The least bindable range around each of a chunk's arrays.
fn windows(chunk: &Chunk, vector: bool, limits: &Limits) -> Slots<Extent> {
    std::array::from_fn(|slot| {
        let ((buffer, offset), packing) = (chunk.places[slot]?, chunk.packings[slot]);
        let len = packing.words(chunk.len).next_multiple_of(if vector && !packing.is_packed() {
            4
        } else {
            1
        });
        let lead = offset % limits.alignment;
        Some(Extent { buffer, offset: offset - lead, len: lead + len })
    })
}

fn hull(a: Extent, b: Extent) -> Extent {
    let offset = a.offset.min(b.offset);
    Extent { offset, len: (a.offset + a.len).max(b.offset + b.len) - offset, ..a }
}

fn clash(a: Extent, b: Extent) -> bool {
    a != b && a.buffer == b.buffer && a.offset < b.offset + b.len && b.offset < a.offset + a.len
}

/// Widens windows that overlap until they are the same.
fn unite(mut windows: Slots<Extent>) -> Slots<Extent> {
    let pairs = || (0..slot::COUNT).flat_map(|i| (0..i).map(move |j| (i, j)));
    while let Some((i, j, both)) = pairs().find_map(|(i, j)| {
        let (a, b) = (windows[i]?, windows[j]?);
        clash(a, b).then(|| (i, j, hull(a, b)))
    }) {
        (windows[i], windows[j]) = (Some(both), Some(both));
    }
    windows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        memory::{Alignment, Arena, Size},
        plan::step::Chunks,
    };

    const LIMITS: Limits = Limits { binding: 320, alignment: 8, workgroups: 1 };

    #[test]
    fn an_arena_takes_one_segment_a_buffer() {
        let sizes: Vec<_> = (0..100).map(|i| Size::of(&[i % 13, 1 + i % 31])).collect();
        let arena = Arena::pack(&sizes, Alignment::Vector, &LIMITS).unwrap();
        let mut all = Chunks::default();
        for pieces in &arena.tensors {
            let array = |slot: usize| {
                let shift = slot * arena.buffers.len();
                Some(pieces.iter().map(|p| Extent { buffer: p.buffer + shift, ..*p }).collect())
            };
            all.push(std::array::from_fn(array), Packings::default(), max_chunk_len(&LIMITS));
        }
        let buffers = arena.buffers.repeat(slot::COUNT);
        let segments = plan(&all.chunks, |_| (Family::Adam, None), &buffers, &LIMITS);
        assert_eq!(segments.len(), arena.buffers.len());
        assert!(segments.iter().all(|segment| segment.vector));
    }

    proptest! {
        #[test]
        fn interleaved_arrays_are_covered_by_bindings_that_never_clash(
            tensors in prop::collection::vec(
                (1..400_usize, prop::array::uniform4((0..2_usize, 0..9_usize))),
                1..8,
            ),
        ) {
            let (mut all, mut buffers) = (Chunks::default(), [0, 0]);
            for (len, arrays) in tensors {
                let array = |slot: usize| {
                    let &(buffer, gap) = arrays.get(slot)?;
                    buffers[buffer] += gap + len;
                    Some(vec![Extent { buffer, offset: buffers[buffer] - len, len }])
                };
                all.push(std::array::from_fn(array), Packings::default(), max_chunk_len(&LIMITS));
            }
            let segments = plan(&all.chunks, |_| (Family::Adam, None), &buffers, &LIMITS);

            let mut planned: Vec<_> = segments.iter().flat_map(|s| s.chunks.clone()).collect();
            planned.sort_unstable();
            prop_assert!(planned.into_iter().eq(0..all.chunks.len()));
            for segment in &segments {
                for (slot, &window) in segment.windows.iter().flatten().enumerate() {
                    prop_assert!(window.offset % 8 == 0 && window.len <= 320);
                    prop_assert!(window.offset + window.len <= buffers[window.buffer]);
                    prop_assert!(!segment.windows.iter().flatten().any(|&w| clash(w, window)));
                    for chunk in segment.chunks.iter().map(|&index| &all.chunks[index]) {
                        let (buffer, offset) = chunk.places[slot].unwrap();
                        prop_assert!(buffer == window.buffer && offset >= window.offset);
                        prop_assert!(offset + chunk.len <= window.offset + window.len);
                        prop_assert!(!segment.vector || offset % 4 == 0);
                    }
                }
            }
        }
    }
}
