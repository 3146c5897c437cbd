//! Finding the blocks of a task that have active rows, and their gradients.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x16, prelude::*, u32x16};

use super::{
    lanes::{LANES, prefetch},
    parallel,
    state::{F32, Pair, State},
};
use crate::{
    Result,
    backend::Array,
    memory::{Shape, split},
    numbers::BLOCK,
    plan::step::Lookup,
};

/// How many blocks ahead a pass asks for memory.
pub(super) const AHEAD: usize = 16;

/// The numbers that a thread looks through at a time, to find active rows.
const TASK: usize = 1 << 16;

/// One tensor's active rows in one step.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    /// A bit for each row, and the rows' width.
    Marked(&'a [u32], usize),
    LookedUp(&'a Lookup<'a>),
}

/// A bit for each word of `mask` that is not ±0.
pub(super) fn marks(level: Level, mask: &Array) -> Result<Vec<u32>> {
    #[inline(always)]
    fn pack<S: Simd>(simd: S, words: &[u32], marks: &mut [u32]) {
        for (words, marks) in words.chunks(BLOCK).zip(marks) {
            let mut padded = [0; BLOCK];
            let block = words.as_array().unwrap_or_else(|| {
                padded[..words.len()].copy_from_slice(words);
                &padded
            });
            let [low, high] = F32.load(simd, block, true);
            let [low, high] = [(low.to_bits() << 1).simd_eq(0), (high.to_bits() << 1).simd_eq(0)];
            *marks = !(low.to_bitmask() | high.to_bitmask() << LANES) as u32;
        }
    }

    let mut marks = vec![0; mask.len().div_ceil(BLOCK)];
    for (held, view) in mask.pieces() {
        let memory = view.buffer.host().read();
        let words = memory.words()?[view.range()].chunks(TASK);
        let tasks = words.zip(marks[held.start / BLOCK..].chunks_mut(TASK / BLOCK));
        parallel::for_each(
            tasks,
            |(words, marks)| dispatch!(level, simd => pack(simd, words, marks)),
        );
    }
    Ok(marks)
}

/// A bit for each row of a gradient that is not all ±0.
pub(super) fn nonzero_rows(level: Level, gradient: &Array, shape: Shape) -> Result<Vec<u32>> {
    /// Marks the rows from `first` on that have any of `magnitude`'s bits among the `held` numbers.
    #[inline(always)]
    fn mark<T: Copy + Into<u32>>(
        (held, numbers): (&Range<usize>, &[T]),
        (first, width): (usize, usize),
        magnitude: u32,
        marks: &mut [u32],
    ) {
        for row in 0..BLOCK * marks.len() {
            let [start, end] = [row, row + 1].map(|row| {
                (first + row).saturating_mul(width).clamp(held.start, held.end) - held.start
            });
            let all = numbers[start..end].iter().fold(0, |all, &number| all | number.into());
            marks[row / BLOCK] |= u32::from(all & magnitude != 0) << (row % BLOCK);
        }
    }

    let (Shape { rows, width }, packing) = (shape, gradient.packing);
    let (mut marks, each) = (vec![0; rows.div_ceil(BLOCK)], (TASK / BLOCK).div_ceil(width));
    for (held, view) in gradient.parts(shape.len(), usize::MAX) {
        let (memory, own) = (
            view.buffer.host().read(),
            held.start / width / BLOCK..held.end.div_ceil(width).div_ceil(BLOCK),
        );
        let (words, magnitude) = (&memory.words()?[view.range()], packing.magnitude());
        parallel::for_each(
            split(own.clone(), each).zip(marks[own].chunks_mut(each)),
            |(task, marks)| {
                let rows = (BLOCK * task.start, width);
                dispatch!(level, _simd => match packing.is_packed() {
                    true => mark::<u16>((&held, bytemuck::cast_slice(words)), rows, magnitude, marks),
                    false => mark((&held, words), rows, magnitude, marks),
                });
            },
        );
    }
    Ok(marks)
}

/// A block of a task, with a bit for each of its elements that is active.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub index: u32,
    pub lanes: u32,
}

impl Block {
    pub fn whole(index: usize) -> Self {
        Self { index: index as u32, lanes: u32::MAX }
    }

    /// Those that are active, counted from the start of the task.
    pub fn elements(self) -> impl Iterator<Item = usize> {
        let lanes = (0..BLOCK).filter(move |lane| self.lanes >> lane & 1 == 1);
        lanes.map(move |lane| self.index as usize * BLOCK + lane)
    }

    /// `active` in its active elements, and `idle` in the others.
    #[inline(always)]
    pub fn select<S: Simd>(self, active: Pair<S>, idle: Pair<S>) -> Pair<S> {
        [select(self.lanes, active[0], idle[0]), select(self.lanes >> LANES, active[1], idle[1])]
    }
}

/// `active` in the lanes whose bits are set, and `idle` in the others.
#[inline(always)]
pub(super) fn select<S: Simd>(lanes: u32, active: f32x16<S>, idle: f32x16<S>) -> f32x16<S> {
    let bits = u32x16::load_array(active.simd, std::array::from_fn(|lane| 1 << lane));
    (bits & lanes).simd_eq(0).select(idle, active)
}

/// The part of a task that is active, when that is not all of it.
pub(super) struct Active {
    /// Ascending.
    pub blocks: Vec<Block>,
    /// If the tensor's own gradient cannot be read in place, a block of f32 for each of those.
    pub gradient: Option<Vec<u32>>,
}

/// How much of a task is active.
pub(super) enum Share<'a> {
    /// Perhaps with a gradient in place of its own.
    All(Option<&'a [f32]>),
    Part(Active),
}

impl<'a> Rows<'a> {
    /// For the task that has these elements of the tensor.
    pub fn share(self, task: Range<usize>) -> Share<'a> {
        match self {
            Self::Marked(bits, width) => marked(bits, width, task),
            Self::LookedUp(lookup) => looked_up(lookup, task),
        }
    }
}

fn marked<'a>(bits: &[u32], width: usize, task: Range<usize>) -> Share<'a> {
    let rows = task.start / width..task.end.div_ceil(width);
    // The bits of the task's rows in each word, after the row of its lowest bit.
    let words = split(rows.start / BLOCK * BLOCK..rows.end, BLOCK)
        .map(|word| (word.start, bits[word.start / BLOCK], lanes_of(&word, rows.start)));
    if words.clone().all(|(_, set, own)| set & own == own) {
        return Share::All(None);
    }
    let mut active = Active::with_room(task.len());
    for (first, set, own) in words {
        let mut left = u64::from(set & own);
        while left != 0 {
            let start = left.trailing_zeros() as usize;
            let end = start + (left >> start).trailing_ones() as usize;
            active.add(within((first + start) * width..(first + end) * width, &task));
            left &= u64::MAX << end;
        }
    }
    Share::Part(active)
}

fn looked_up<'a>(lookup: &Lookup<'a>, task: Range<usize>) -> Share<'a> {
    let (width, rows) = (lookup.width, task.start / lookup.width..task.end.div_ceil(lookup.width));
    let [start, end] = [rows.start, rows.end]
        .map(|row| lookup.pairs.partition_point(|&[other, _]| (other as usize) < row));
    let pairs = &lookup.pairs[start..end];
    if pairs.len() == rows.len() && pairs.array_windows().all(|[a, b]| *b == a.map(|at| at + 1)) {
        let from = pairs[0][1] as usize * width + task.start % width;
        return Share::All(Some(&lookup.gradient[from..][..task.len()]));
    }

    let (mut active, mut last) = (Active::with_room(task.len()), None);
    let most = (pairs.len() * (width.div_ceil(BLOCK) + 1)).min(task.len().div_ceil(BLOCK));
    let mut sums = Vec::with_capacity(most * BLOCK);
    for (at, &[row, place]) in (start..).zip(pairs) {
        if let Some(&[_, later]) = lookup.pairs.get(at + AHEAD) {
            lookup
                .gradient_at(later)
                .chunks(LANES)
                .take(8)
                .for_each(|line| prefetch(line.as_ptr()));
        }
        let first = row as usize * width;
        let elements = within(first..first + width, &task);
        let given =
            &lookup.gradient_at(place)[task.start.saturating_sub(first)..][..elements.len()];
        let repeats = last.replace(row) == Some(row);
        if !repeats {
            active.add(elements.clone());
            sums.resize(active.blocks.len() * BLOCK, 0.0);
        }
        let end = sums.len() - elements.end.wrapping_neg() % BLOCK;
        let sums = &mut sums[end - given.len()..end];
        match repeats {
            true => sums.iter_mut().zip(given).for_each(|(sum, g)| *sum += g),
            false => sums.copy_from_slice(given),
        }
    }
    Share::Part(Active { gradient: Some(bytemuck::cast_vec(sums)), ..active })
}

/// A bit for each of a block's `numbers` that is not before `start`.
fn lanes_of(numbers: &Range<usize>, start: usize) -> u32 {
    u32::MAX << start.saturating_sub(numbers.start) & u32::MAX >> (BLOCK - numbers.len())
}

/// Those of some elements that a task has, counted from its start.
fn within(elements: Range<usize>, task: &Range<usize>) -> Range<usize> {
    elements.start.saturating_sub(task.start)..elements.end.min(task.end) - task.start
}

impl Active {
    fn with_room(len: usize) -> Self {
        Self { blocks: Vec::with_capacity(len.div_ceil(BLOCK)), gradient: None }
    }

    /// Adds elements that come after all the others.
    #[inline]
    fn add(&mut self, elements: Range<usize>) {
        let (mut index, last) = (elements.start / BLOCK, (elements.end - 1) / BLOCK);
        let (mut lanes, last_lanes) = (
            u32::MAX << (elements.start % BLOCK),
            u32::MAX >> (elements.end.wrapping_neg() % BLOCK),
        );
        if let Some(shared) = self.blocks.pop_if(|block| block.index as usize == index) {
            lanes |= shared.lanes;
        }
        while index < last {
            self.blocks.push(Block { index: index as u32, lanes });
            (index, lanes) = (index + 1, u32::MAX);
        }
        self.blocks.push(Block { index: index as u32, lanes: lanes & last_lanes });
    }
}
