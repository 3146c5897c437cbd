//! The moving average of the weights.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::{active::Block, task::Task};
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

/// Moves averages the share `rate` of the way to their weights.
#[cfg_attr(not(target_family = "wasm"), inline(always))]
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
