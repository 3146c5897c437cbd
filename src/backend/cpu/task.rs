//! One chunk's arrays, and the views of them that the passes take.

use fearless_simd::{Level, dispatch};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{
    active::{Active, Block, Rows, Share},
    formula::Formula,
};
use crate::{
    backend::host::Words,
    memory::split,
    numbers::{BLOCK, Packing, from_fixed},
    plan::step::{Chunk, Packings, slot},
};

/// Those arrays that it lacks are empty.
pub(super) struct Task<'a> {
    pub tensor: usize,
    /// The index in the tensor of the first element.
    pub first: usize,
    pub len: usize,
    pub packings: Packings,
    pub weights: &'a mut [u32],
    pub gradient: Words<'a>,
    /// LAMB's raw update, or Muon's direction, goes in the last.
    pub moments: [&'a mut [u32]; 3],
    pub average: &'a mut [u32],
    pub copy: &'a mut [u32],
    pub begun: &'a mut [u32],
    /// `None` if all of it is.
    pub active: Option<Box<Active>>,
}

/// Whole blocks of a task.
pub(super) struct Run<'a> {
    pub first: usize,
    /// The elements that are the tensor's. The rest, of a last block, start as 0 and are dropped.
    pub len: usize,
    pub packings: Packings,
    pub weights: &'a mut [u32],
    pub gradient: &'a [u32],
    pub moments: [&'a mut [u32]; 3],
    pub average: &'a mut [u32],
    /// The blocks to visit, if not all.
    pub listed: Option<&'a [Block]>,
    /// Whether `gradient` has only those.
    pub is_staged: bool,
}

impl Run<'_> {
    /// The number of its moments, in a way that tells the compiler what the rule allows.
    #[inline(always)]
    pub fn kept<R: Formula>(&self) -> usize {
        let present = self.moments.iter().filter(|moment| !moment.is_empty()).count();
        present.clamp(R::SLOTS.fewest, R::SLOTS.most)
    }
}

impl<'a> Task<'a> {
    /// With no arrays yet.
    pub fn new(&Chunk { tensor, first, len, packings, .. }: &Chunk) -> Self {
        let (weights, moments, average, copy, begun, active) = Default::default();
        let gradient = Words::Shared(&[]);
        Self {
            tensor,
            first,
            len,
            packings,
            weights,
            gradient,
            moments,
            average,
            copy,
            begun,
            active,
        }
    }

    pub fn give(&mut self, slot: usize, words: Words<'a>) {
        let array = match slot {
            slot::GRADIENT => return self.gradient = words,
            slot::WEIGHTS => &mut self.weights,
            slot::AVERAGE => &mut self.average,
            slot::COPY => &mut self.copy,
            slot::BEGUN => &mut self.begun,
            _ => &mut self.moments[slot - slot::MOMENTS.start],
        };
        *array = words.into_unique();
    }

    /// The same task under Muon. It cannot zero its gradient.
    pub fn with_direction<'s>(&'s mut self, direction: &'s mut [f32]) -> Task<'s> {
        let Self { weights, gradient, moments: [momentum, ..], average, copy, begun, .. } = self;
        let (gradient, direction) =
            (Words::Shared(gradient.as_slice()), bytemuck::cast_slice_mut(direction));
        let (tensor, first, len, packings) = (self.tensor, self.first, self.len, self.packings);
        let moments = [momentum, &mut [][..], direction];
        Task {
            tensor,
            first,
            len,
            packings,
            weights,
            gradient,
            moments,
            average,
            copy,
            begun,
            active: None,
        }
    }

    /// Runs `pass` on the task as narrowed to `rows`.
    pub fn within<T>(
        &mut self,
        level: Level,
        rows: Option<Rows<'a>>,
        pass: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if let Some(rows) = rows {
            self.narrow_to(level, rows);
        }
        let result = pass(self);
        self.active = None;
        result
    }

    fn narrow_to(&mut self, level: Level, rows: Rows<'a>) {
        if let Rows::LookedUp(_) = rows {
            (self.gradient, self.packings[slot::GRADIENT]) = (Words::Shared(&[]), Packing::F32);
        }
        let packing = self.packings[slot::GRADIENT];
        match rows.share(self.first..self.first + self.len) {
            Share::All(None) => {}
            Share::All(Some(given)) => self.gradient = Words::Shared(bytemuck::cast_slice(given)),
            Share::Part(mut active) => {
                if packing != Packing::F32 {
                    let wide = active.gradient.insert(vec![0; active.blocks.len() * BLOCK]);
                    for (block, wide) in active.blocks.iter().zip(wide.chunks_mut(BLOCK)) {
                        let each = packing.words(BLOCK);
                        let words = &self.gradient.as_slice()[block.index as usize * each..];
                        widen(level, packing, &words[..words.len().min(each)], wide);
                    }
                }
                self.active = Some(active.into());
            }
        }
    }

    pub fn zero_gradient(&mut self) {
        let Words::Unique(words) = &mut self.gradient else { return };
        let Some(active) = &self.active else { return words.fill(0) };
        let packing = self.packings[slot::GRADIENT];
        let elements = active.blocks.iter().flat_map(|block| block.elements());
        match packing {
            Packing::F32 | Packing::I32 => elements.for_each(|i| words[i] = 0),
            _ => elements.for_each(|i| bytemuck::cast_slice_mut::<_, u16>(words)[i] = 0),
        }
    }

    /// Hands `pass` the active part of the task in runs. Their gradient is f32, but for whole blocks
    /// if it `takes_halves`. The half copy then follows the weights, if it `moves` them.
    pub fn runs(
        &mut self,
        level: Level,
        Manner { moves, takes_halves }: Manner,
        pass: &mut dyn FnMut(Run<'_>),
    ) {
        /// Numbers are converted this many at a time, within the first-level cache.
        const STRIP: usize = 1024;
        let (len, whole) = (self.len, self.len - self.len % BLOCK);
        let [gradient, copy] = [slot::GRADIENT, slot::COPY].map(|slot| self.packings[slot]);
        let converts = gradient != Packing::F32 && !takes_halves || copy.is_packed();
        let most = if converts && self.active.is_none() { STRIP } else { usize::MAX };
        let mut widened = Vec::new();

        for part in split(0..whole, most).chain(split(whole..len, BLOCK)) {
            let (is_last, mut packings) = (part.start == whole, self.packings);
            let words = |slot: usize| {
                self.packings[slot].words(part.start)..self.packings[slot].words(part.end)
            };
            let mut given = self.gradient.as_slice().get(words(slot::GRADIENT)).unwrap_or_default();
            let (mut listed, last_block) = (None, &mut [Block::whole(0)]);
            let staged = self.active.as_ref().and_then(|active| active.gradient.as_ref());
            if let Some(Active { blocks, .. }) = self.active.as_deref() {
                let cut = blocks.partition_point(|block| (block.index as usize) < whole / BLOCK);
                let own = if is_last { cut..blocks.len() } else { 0..cut };
                let Some(first) = blocks[own.clone()].first() else { continue };
                last_block[0].lanes = first.lanes;
                listed = Some(if is_last { &last_block[..] } else { &blocks[own.clone()] });
                given = staged.map_or(given, |staged| &staged[own.start * BLOCK..own.end * BLOCK]);
                packings[slot::GRADIENT] = Packing::F32;
            } else if gradient != Packing::F32 && (is_last || !takes_halves) {
                widened.resize(gradient.room(given.len()), 0);
                widen(level, gradient, given, &mut widened);
                (given, packings[slot::GRADIENT]) = (&widened[..part.len()], Packing::F32);
            }

            let mut slots = slot::MOMENTS;
            let moments = self.moments.each_mut().map(|moment| {
                slots.next().and_then(|slot| moment.get_mut(words(slot))).unwrap_or_default()
            });
            let run = Run {
                first: self.first + part.start,
                len: part.len(),
                packings,
                weights: &mut self.weights[words(slot::WEIGHTS)],
                gradient: given,
                moments,
                average: self.average.get_mut(part.clone()).unwrap_or_default(),
                listed,
                is_staged: staged.is_some(),
            };
            if is_last {
                padded(run, pass)
            } else {
                pass(run)
            }
            if moves && copy.is_packed() {
                let (weights, words) =
                    (&self.weights[part.clone()], &mut self.copy[words(slot::COPY)]);
                match listed {
                    Some(blocks) => narrow_listed(level, copy, weights, words, blocks),
                    None => narrow(level, copy, weights, words),
                }
            }
        }
    }
}

/// What a pass does, as [`Task::runs`] needs to know it.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
    pub moves: bool,
    pub takes_halves: bool,
}

/// Runs a pass on copies of the last few elements that fill a block.
fn padded(run: Run<'_>, pass: &mut dyn FnMut(Run<'_>)) {
    let Run { weights, gradient, moments: [m, v, third], average, .. } = run;
    let (mut arrays, mut copies) = ([weights, m, v, third, average], [[0; BLOCK]; 6]);
    let [own_gradient, copies @ ..] = &mut copies;
    own_gradient[..gradient.len()].copy_from_slice(gradient);
    let mut blocks: [&mut [u32]; 5] = Default::default();
    for ((array, copy), block) in arrays.iter().zip(&mut *copies).zip(&mut blocks) {
        if !array.is_empty() {
            copy[..array.len()].copy_from_slice(array);
            *block = copy;
        }
    }
    let [weights, m, v, third, average] = blocks;
    pass(Run { weights, gradient: own_gradient, moments: [m, v, third], average, ..run });
    for (array, copy) in arrays.iter_mut().zip(copies).filter(|(array, _)| !array.is_empty()) {
        array.copy_from_slice(&copy[..array.len()]);
    }
}

fn widen(level: Level, packing: Packing, words: &[u32], wide: &mut [u32]) {
    let wide = &mut wide[..packing.room(words.len())];
    if packing == Packing::I32 {
        let pairs = wide.iter_mut().zip(words);
        dispatch!(level, _simd => pairs.for_each(|(bits, &sum)| *bits = from_fixed(sum as i32).to_bits()));
    } else if packing == Packing::F16 {
        bytemuck::cast_slice::<_, f16>(words).convert_to_f32_slice(bytemuck::cast_slice_mut(wide));
    } else {
        let pairs = wide.iter_mut().zip(bytemuck::cast_slice::<_, u16>(words));
        dispatch!(level, _simd => pairs.for_each(|(bits, &half)| *bits = u32::from(half) << 16));
    }
}

fn narrow(level: Level, packing: Packing, weights: &[u32], words: &mut [u32]) {
    let weights: &[f32] = bytemuck::cast_slice(weights);
    if packing == Packing::F16 {
        bytemuck::cast_slice_mut::<_, f16>(words)[..weights.len()].convert_from_f32_slice(weights);
    } else {
        let pairs = bytemuck::cast_slice_mut(words).iter_mut().zip(weights);
        dispatch!(level, _simd => pairs.for_each(|(half, &x)| *half = bf16::from_f32(x)));
    }
}

fn narrow_listed(
    level: Level,
    packing: Packing,
    weights: &[u32],
    words: &mut [u32],
    blocks: &[Block],
) {
    let (halves, mut narrowed) = (bytemuck::cast_slice_mut::<_, u16>(words), [0; BLOCK / 2]);
    for block in blocks {
        let weights = &weights[block.index as usize * BLOCK..];
        narrow(level, packing, &weights[..weights.len().min(BLOCK)], &mut narrowed);
        let narrowed: &[u16] = bytemuck::cast_slice(&narrowed);
        block.elements().for_each(|i| halves[i] = narrowed[i % BLOCK]);
    }
}
