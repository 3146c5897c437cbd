//! The moving average of the weights.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::{
    active::Block,
    state::{Pair, noises},
    task::Task,
};
use crate::{
    numbers::{BLOCK, Packing, SLIGHT},
    step::slot,
};

/// Starts from the weights each active average that has not begun.
pub(super) fn begin(task: &mut Task<'_>) {
    let Task { weights, average, begun, packings, active, len, .. } = task;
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

/// Moves a block's averages the share `rate` of the way to its weights. `noise` is the block's.
#[cfg_attr(not(target_family = "wasm"), inline(always))]
pub(super) fn moved<S: Simd>(
    simd: S,
    [low, high]: Pair<S>,
    weights: Pair<S>,
    rate: f32,
    noise: u16,
) -> Pair<S> {
    let noises = noises(simd, noise).widen();
    [
        low + unbiased((weights[0] - low) * rate, low, noises.0),
        high + unbiased((weights[1] - high) * rate, high, noises.1),
    ]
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
