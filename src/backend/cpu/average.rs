//! The moving average of the weights.

use fearless_simd::{Level, dispatch, f32x16, prelude::*, u32x16};

use super::{
    active::Block,
    prepare::Progress,
    state::{Bf16, F32, Pair, State, noises},
    task::Task,
};
use crate::{
    numbers::{BLOCK, Packing, SLIGHT, block_noise},
    plan::step::slot,
};

/// Starts from the weights each active average that has not begun.
pub(super) fn begin(task: &mut Task<'_>) {
    let Task { weights, average, begun, packings, active, len, .. } = task;
    if begun.is_empty() {
        return;
    }
    let has_bits = packings[slot::BEGUN] == Packing::Bits;
    let halves: &[u16] = bytemuck::cast_slice(weights);
    let mut begin = |mut block: Block| {
        if has_bits {
            let word = &mut begun[block.index as usize];
            block.lanes &= !*word;
            if block.lanes == 0 {
                return;
            }
            *word |= block.lanes;
        }
        for i in block.elements().take_while(|i| i < len) {
            if has_bits || std::mem::replace(&mut begun[i], 1) == 0 {
                average[i] = match packings[slot::WEIGHTS] {
                    Packing::F32 => weights[i],
                    _ => u32::from(halves[i]) << 16,
                };
            }
        }
    };
    match active {
        Some(active) => active.blocks.iter().copied().for_each(begin),
        None => (0..len.div_ceil(BLOCK)).for_each(|index| begin(Block::whole(index))),
    }
}

/// Moves the averages of a task's idle elements, which the rule's pass leaves alone.
pub(super) fn move_idle(level: Level, task: &mut Task<'_>, tensor: Progress) {
    dispatch!(level, simd => move_idle_with(simd, task, tensor));
}

#[inline(always)]
fn move_idle_with<S: Simd>(simd: S, task: &mut Task<'_>, tensor: Progress) {
    let Task { weights, average, packings, active: Some(active), first, .. } = task else { return };
    let (packing, mut listed) = (packings[slot::WEIGHTS], active.blocks.iter().peekable());
    let blocks = average.chunks_mut(BLOCK).zip(weights.chunks(packing.words(BLOCK)));
    for (index, (average, weights)) in blocks.enumerate() {
        let active = listed.next_if(|block| block.index as usize == index);
        let idle = Block { lanes: active.map_or(u32::MAX, |it| !it.lanes), ..Block::whole(index) };
        let weights = match packing {
            Packing::F32 => F32.load(simd, &padded::<BLOCK>(weights), true),
            _ => Bf16.load(simd, &padded::<{ BLOCK / 2 }>(weights), true),
        };
        let old = F32.load(simd, &padded::<BLOCK>(average), true);
        let noise = block_noise(tensor.step, (*first / BLOCK + index) as u32);
        let (new, mut words) = (moved_block(old, weights, tensor.average_rate, noise), [0; BLOCK]);
        F32.store(simd, &mut words, true, idle.select(new, old), 0);
        match average.as_mut_array() {
            Some(whole) => *whole = words,
            None => average.copy_from_slice(&words[..average.len()]),
        }
    }
}

/// The words of a block, which if it is a tensor's last may be too few.
#[inline(always)]
fn padded<const N: usize>(words: &[u32]) -> [u32; N] {
    words.as_array().copied().unwrap_or_else(|| {
        let mut block = [0; N];
        block[..words.len()].copy_from_slice(words);
        block
    })
}

/// As [`moved`], for a block and its noise.
#[inline(always)]
pub(super) fn moved_block<S: Simd>(
    old: Pair<S>,
    weights: Pair<S>,
    rate: f32,
    noise: u16,
) -> Pair<S> {
    let (low, high) = noises(old[0].simd, noise).widen();
    [moved(old[0], weights[0], rate, low), moved(old[1], weights[1], rate, high)]
}

/// Moves averages the share `rate` of the way to their weights.
#[inline(always)]
pub(super) fn moved<S: Simd>(
    average: f32x16<S>,
    weights: f32x16<S>,
    rate: f32,
    noise: u32x16<S>,
) -> f32x16<S> {
    average + unbiased((weights - average) * rate, average, noise)
}

/// A change that the sum could lose is rounded at random to a whole number of the average's last place.
#[inline(always)]
fn unbiased<S: Simd>(change: f32x16<S>, average: f32x16<S>, noise: u32x16<S>) -> f32x16<S> {
    let power: f32x16<S> = (average.to_bits() & f32::INFINITY.to_bits()).bitcast();
    // 128 has a last place of 2⁻¹⁶.
    let share = (noise | 128_f32.to_bits()).bitcast::<f32x16<S>>() - 128.0;
    let places = (change / power * (1.0 / f32::EPSILON) + share).floor();
    let is_slight = (change.abs().to_bits() + SLIGHT).simd_lt(average.abs().to_bits());
    is_slight.select(places * f32::EPSILON * power, change)
}
