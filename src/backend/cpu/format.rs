//! The combinations of packings that a pass is compiled for, and a pass's place in a run.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::{
    active::{AHEAD, Block},
    lanes::{LANES, prefetch},
    state::{Any, Dealt, F32, Pair, State},
    task::Run,
};
use crate::{numbers::BLOCK, plan::step::slot};

pub(super) trait Format: Copy {
    type Weights: State;
    type Gradient: State;
    type Moments: State;
    /// Whether it takes runs whose blocks are listed.
    const LISTS: bool = false;
    /// Whether it loads a block's elements in their order, as column scales and the average need.
    const IN_ORDER: bool = true;
}

/// f32, but for the moments.
#[derive(Clone, Copy)]
pub(super) struct Moments<M>(PhantomData<M>);

impl<M: State> Format for Moments<M> {
    type Weights = F32;
    type Gradient = F32;
    type Moments = M;
}

#[derive(Clone, Copy)]
pub(super) struct AllHalves;

impl Format for AllHalves {
    type Weights = Dealt;
    type Gradient = Dealt;
    type Moments = Dealt;
    const IN_ORDER: bool = false;
}

/// All that the others leave: active rows in packed arrays, and any other mix with bf16 weights.
#[derive(Clone, Copy)]
pub(super) struct General<M = Any<true>>(PhantomData<M>);

impl<M: State> Format for General<M> {
    type Weights = Any<false>;
    type Gradient = F32;
    type Moments = M;
    const LISTS: bool = true;
}

/// Where a pass is at one turn of its loop.
#[derive(Clone, Copy)]
pub(super) struct Cursor<F: Format> {
    pub turn: usize,
    pub block: Block,
    /// The block to ask memory for now: the loop is too long for the processor to look that far.
    pub later: Block,
    pub weights: F::Weights,
    pub moments: F::Moments,
}

impl<F: Format> Cursor<F> {
    #[inline(always)]
    pub fn turns(run: &Run<'_>) -> usize {
        run.listed.filter(|_| F::LISTS).map_or(run.len.div_ceil(BLOCK), <[_]>::len)
    }

    #[inline(always)]
    pub fn new(run: &Run<'_>, turn: usize) -> Self {
        let (block, later) = match run.listed.filter(|_| F::LISTS) {
            Some(listed) => (listed[turn], listed[(turn + AHEAD).min(listed.len() - 1)]),
            None => (Block::whole(turn), Block::whole(turn + AHEAD)),
        };
        let weights = State::of(run.packings[slot::WEIGHTS]);
        Self { turn, block, later, weights, moments: State::of(run.packings[slot::MOMENTS.start]) }
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        if F::LISTS { self.block.index as usize } else { self.turn }
    }

    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, state: impl State, array: &[u32], signed: bool) -> Pair<S> {
        let words = state.words();
        let later = if F::LISTS { self.later.index as usize } else { self.turn + AHEAD };
        let line = array.as_ptr().wrapping_add(later * words);
        prefetch(line);
        if words > LANES {
            prefetch(line.wrapping_add(LANES));
        }
        state.load(simd, &array[self.index() * words..][..words], signed)
    }

    #[inline(always)]
    pub fn gradient<S: Simd>(self, simd: S, run: &Run<'_>) -> Pair<S> {
        if F::LISTS && run.is_staged {
            return F32.load(simd, &run.gradient[self.turn * BLOCK..], true);
        }
        self.load(simd, F::Gradient::of(run.packings[slot::GRADIENT]), run.gradient, true)
    }

    #[inline(always)]
    pub fn store<S: Simd>(
        self,
        simd: S,
        state: impl State,
        array: &mut [u32],
        signed: bool,
        values: Pair<S>,
        noise: u16,
    ) {
        let words = &mut array[self.index() * state.words()..][..state.words()];
        state.store(simd, words, signed, values, noise);
    }

    /// `new` in the active elements, and `old` in the others.
    #[inline(always)]
    pub fn merge<S: Simd>(self, new: Pair<S>, old: Pair<S>) -> Pair<S> {
        if F::LISTS { self.block.select(new, old) } else { new }
    }
}
