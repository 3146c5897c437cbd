//! How well a model's arenas use their memory.

use std::{collections::HashSet, fmt};

use super::{
    Params,
    model::{Home, Model},
    state::{OWN_SLOTS, TensorState, kept_in},
};
use crate::{
    backend::{Array, Buffer, host::huge_page_bytes},
    memory::Alignment,
    plan::step::{Settings, slot},
};

const CACHE_LINE: u64 = 64;

/// The memory that wgfuse allocated for a model. It prints as a table.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Layout {
    /// One for the weights, one for the gradients, and one for each kind of state.
    pub arenas: Vec<ArenaLayout>,
    /// The bytes that the kernel reports to be in huge pages, if those were asked for.
    pub huge_page_bytes: Option<u64>,
    /// What would help, if anything.
    pub advice: Vec<Advice>,
}

/// The memory of one kind of array, over all tensors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ArenaLayout {
    /// `weights`, `gradients`, `average`, `half copy`, or the names of the moments that share it.
    pub name: String,
    /// The buffers that it takes.
    pub buffers: usize,
    /// Their size.
    pub bytes: u64,
    /// The bytes that hold elements.
    pub used_bytes: u64,
    /// The 64-byte lines that hold any element.
    pub cache_lines: u64,
}

impl ArenaLayout {
    /// Padding as a share of the bytes used: 0 is best.
    pub fn padding_overhead(&self) -> f64 {
        (self.bytes - self.used_bytes) as f64 / self.used_bytes as f64
    }

    /// The share of the cache lines that a step touches which holds elements: 1 is best.
    pub fn cache_line_use(&self) -> f64 {
        self.used_bytes as f64 / (CACHE_LINE * self.cache_lines) as f64
    }
}

/// A change that would make a [`Layout`] smaller or faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Padding adds over a quarter, and a smaller [`Alignment`] is possible.
    LowerAlignment,
    /// Padding adds over a quarter at the least alignment that the back end allows.
    JoinSmallTensors,
    /// The arenas pass 64 MiB, on a host that may have huge pages.
    TryHugePages,
    /// Huge pages were asked for, but hold under half of the arenas.
    HugePagesWithheld,
    /// Some of the caller's buffer ranges are loaded 4 bytes at a time.
    AlignBufferRanges,
    /// Tensors that were thawed one by one have state in buffers of their own, and a dispatch each.
    Repack,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LowerAlignment => "padding adds over a quarter: choose a smaller alignment",
            Self::JoinSmallTensors => "padding adds over a quarter: join the smallest tensors",
            Self::TryHugePages => "the arenas are large: huge pages may speed up a step",
            Self::HugePagesWithheld => {
                "the kernel gave few huge pages: see /sys/kernel/mm/transparent_hugepage/enabled"
            }
            Self::AlignBufferRanges => {
                "start buffer ranges at multiples of 16 bytes, for vector loads"
            }
            Self::Repack => "the state is scattered: an empty Edit packs it anew",
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:<24} {:>7} {:>14} {:>8} {:>14}",
            "arena", "buffers", "bytes", "padding", "cache-line use"
        )?;
        for arena @ ArenaLayout { name, buffers, bytes, .. } in &self.arenas {
            let (padding, used) =
                (100.0 * arena.padding_overhead(), 100.0 * arena.cache_line_use());
            writeln!(f, "{name:<24} {buffers:>7} {bytes:>14} {padding:>7.1}% {used:>13.1}%")?;
        }
        if let Some(bytes) = self.huge_page_bytes {
            writeln!(f, "{bytes} bytes are in huge pages")?;
        }
        self.advice.iter().try_for_each(|advice| writeln!(f, "advice: {advice}"))
    }
}

impl Params {
    /// The arenas of the weights and the gradients. The caller's own memory is not counted.
    pub fn layout(&self) -> Layout {
        measure(&self.model, Vec::new())
    }
}

impl Layout {
    pub(super) fn with_state(model: &Model, settings: &Settings, states: &[TensorState]) -> Self {
        let arenas = OWN_SLOTS.filter(|&slot| slot != slot::BEGUN).map(|slot| {
            let kept = states.iter().filter_map(|state| {
                Some((kept_in(settings, state.group, slot)?.0, state.arrays[slot].as_ref()?))
            });
            let (mut names, arrays): (Vec<_>, Vec<_>) = kept.unzip();
            names.sort_unstable();
            names.dedup();
            (names.join(", "), arrays)
        });
        measure(model, arenas.collect())
    }
}

fn measure(model: &Model, state: Vec<(String, Vec<&Array>)>) -> Layout {
    let owned = model.entries.iter().filter(|entry| matches!(entry.home, Home::Arena));
    let (weights, gradients) = owned.map(|entry| (&entry.weights, &entry.gradient)).unzip();
    let (mut arenas, mut all_buffers) = (Vec::new(), Vec::new());
    for (name, arrays) in
        [("weights".into(), weights), ("gradients".into(), gradients)].into_iter().chain(state)
    {
        let (arena, buffers) = measure_arena(name, &arrays);
        arenas.extend((arena.used_bytes > 0).then_some(arena));
        all_buffers.extend(buffers);
    }
    let in_huge_pages = || huge_page_bytes(all_buffers.iter().map(|buffer| buffer.host()));
    let huge_page_bytes = model.placement.huge_pages.then(in_huge_pages);
    Layout { advice: advise(model, &arenas, huge_page_bytes), arenas, huge_page_bytes }
}

fn measure_arena<'a>(name: String, arrays: &[&'a Array]) -> (ArenaLayout, HashSet<&'a Buffer>) {
    let (mut buffers, mut used_bytes, mut cache_lines, mut last_line) =
        (HashSet::new(), 0, 0, None);
    for view in arrays.iter().flat_map(|array| array.views()) {
        let (start, end) = (4 * view.offset as u64, 4 * view.range().end as u64);
        let (first, last) = (start / CACHE_LINE, (end - 1) / CACHE_LINE);
        let shares_a_line = last_line.replace((&view.buffer, last)) == Some((&view.buffer, first));
        cache_lines += last - first + u64::from(!shares_a_line);
        used_bytes += end - start;
        buffers.insert(&view.buffer);
    }
    let bytes = buffers.iter().map(|buffer| 4 * buffer.len() as u64).sum();
    (ArenaLayout { name, buffers: buffers.len(), bytes, used_bytes, cache_lines }, buffers)
}

fn advise(model: &Model, arenas: &[ArenaLayout], huge_page_bytes: Option<u64>) -> Vec<Advice> {
    /// Less padding than this is not worth anyone's time.
    const TRIFLE: u64 = 16 << 10;
    let bytes: u64 = arenas.iter().map(|arena| arena.bytes).sum();
    let used: u64 = arenas.iter().map(|arena| arena.used_bytes).sum();
    let padded = bytes - used > TRIFLE.max(used / 4);
    let least = Alignment::Vector.bytes().max(4 * model.engine.as_backend().limits().alignment);
    let can_lower = model.placement.alignment.bytes() > least;
    let could_be_huge = cfg!(target_os = "linux") && !model.engine.backend().is_device();
    let mut given = model.entries.iter().filter(|entry| matches!(entry.home, Home::Buffers(_)));
    let unaligned = given.any(|entry| {
        entry.weights.views().iter().chain(entry.gradient.views()).any(|view| view.offset % 4 != 0)
    });

    let binding = 4 * model.engine.as_backend().limits().binding as u64;
    let scattered = arenas.iter().any(|arena| arena.buffers as u64 > 4 + 2 * arena.bytes / binding);

    let advice = [
        (Advice::LowerAlignment, padded && can_lower),
        (Advice::JoinSmallTensors, padded && !can_lower),
        (Advice::TryHugePages, could_be_huge && huge_page_bytes.is_none() && bytes > 64 << 20),
        (Advice::HugePagesWithheld, huge_page_bytes.is_some_and(|huge| 2 * huge < bytes)),
        (Advice::AlignBufferRanges, unaligned),
        (Advice::Repack, scattered),
    ];
    advice.into_iter().filter_map(|(advice, applies)| applies.then_some(advice)).collect()
}
