//! How moments are loaded and stored, a block at a time. `numbers/packing.rs` defines the formats.

use fearless_simd::{f32x16, i32x16, prelude::*, u8x32, u16x32, u32x16};

use crate::numbers::{BLOCK, BLOCK_WORDS, KNEE, NOISE_STRIDE, Packing, TOP_STEP};

/// A block's numbers.
pub(super) type Pair<S> = [f32x16<S>; 2];

pub(super) trait State {
    /// In a block.
    const WORDS: usize;

    fn load<S: Simd>(simd: S, words: &[u32], signed: bool) -> Pair<S>;

    /// `noise` is the block's.
    fn store<S: Simd>(simd: S, words: &mut [u32], signed: bool, values: Pair<S>, noise: u16);
}

pub(super) struct F32;

impl State for F32 {
    const WORDS: usize = BLOCK;

    #[inline(always)]
    fn load<S: Simd>(simd: S, words: &[u32], _: bool) -> Pair<S> {
        let (low, high) = words[..BLOCK].split_at(BLOCK / 2);
        [u32x16::from_slice(simd, low).bitcast(), u32x16::from_slice(simd, high).bitcast()]
    }

    #[inline(always)]
    fn store<S: Simd>(_: S, words: &mut [u32], _: bool, values: Pair<S>, _: u16) {
        values[0].to_bits().store_slice(&mut words[..BLOCK / 2]);
        values[1].to_bits().store_slice(&mut words[BLOCK / 2..BLOCK]);
    }
}

// In a browser, size counts for more than inlining these into every rule.
pub(super) struct Bf16;

impl State for Bf16 {
    const WORDS: usize = BLOCK / 2;

    #[cfg_attr(not(target_family = "wasm"), inline(always))]
    fn load<S: Simd>(simd: S, words: &[u32], _: bool) -> Pair<S> {
        widened(u32x16::from_slice(simd, words).bitcast())
    }

    #[cfg_attr(not(target_family = "wasm"), inline(always))]
    fn store<S: Simd>(simd: S, words: &mut [u32], _: bool, values: Pair<S>, noise: u16) {
        dithered(simd, values, noise).bitcast::<u32x16<S>>().store_slice(words);
    }
}

pub(super) struct Int8;

impl State for Int8 {
    const WORDS: usize = BLOCK_WORDS;

    #[cfg_attr(not(target_family = "wasm"), inline(always))]
    fn load<S: Simd>(simd: S, words: &[u32], signed: bool) -> Pair<S> {
        let (dropped, last) = code_range(signed);
        let (low, high) =
            u8x32::from_slice(simd, bytemuck::cast_slice(&words[..BLOCK / 4])).widen();
        let bytes = low.combine(high);
        let codes = bytes & last;
        let distance = (codes << (dropped - 2)).max((codes << dropped).saturating_sub(3 * KNEE));
        let magnitudes = u16x32::splat(simd, words[BLOCK / 4] as u16).saturating_sub(distance);
        widened(match signed {
            true => {
                codes.simd_eq(last).select(u16x32::splat(simd, 0), magnitudes)
                    | ((bytes >> 7) << 15)
            }
            false => magnitudes,
        })
    }

    #[cfg_attr(not(target_family = "wasm"), inline(always))]
    fn store<S: Simd>(simd: S, words: &mut [u32], signed: bool, values: Pair<S>, noise: u16) {
        let ((dropped, last), halves) = (code_range(signed), dithered(simd, values, noise));
        let magnitudes = halves & 0x7fff;
        let top = Packing::top_above(magnitudes.reduce_max());
        let distance = u16x32::splat(simd, top).saturating_sub(magnitudes);
        let distance = distance.min((last << dropped) - 3 * KNEE);
        let position = (distance << 2).min(distance + 3 * KNEE);
        let dither = (noises(simd, noise) & (TOP_STEP - 1)) >> (6 - dropped);
        let codes = (position + dither) >> dropped;
        let (low, high) = if signed { codes | ((halves >> 15) << 7) } else { codes }.split();
        let (bytes, scale) = words.split_at_mut(BLOCK / 4);
        low.relaxed_narrow(high).store_slice(bytemuck::cast_slice_mut(bytes));
        scale[0] = top.into();
    }
}

const fn code_range(signed: bool) -> (u32, u16) {
    if signed { Packing::SignedBytes } else { Packing::UnsignedBytes }.code_range()
}

#[inline(always)]
fn widened<S: Simd>(halves: u16x32<S>) -> Pair<S> {
    let (low, high) = halves.widen();
    [(low << 16).bitcast(), (high << 16).bitcast()]
}

/// Each number's noise, given its block's.
#[inline(always)]
fn noises<S: Simd>(simd: S, noise: u16) -> u16x32<S> {
    const OFFSETS: [u16; BLOCK] = {
        let (mut offsets, mut i) = ([0; BLOCK], 0);
        while i < BLOCK {
            offsets[i] = NOISE_STRIDE.wrapping_mul(i as u16);
            i += 1;
        }
        offsets
    };
    u16x32::load_array(simd, OFFSETS) + noise
}

/// A block as bf16 bits.
#[inline(always)]
fn dithered<S: Simd>(simd: S, [low, high]: Pair<S>, noise: u16) -> u16x32<S> {
    #[inline(always)]
    fn half<S: Simd>(x: f32x16<S>, noise: u32x16<S>) -> u32x16<S> {
        // Noise could carry out of the highest NaNs, so those of either sign are lowered first.
        let signed = x.to_bits().bitcast::<i32x16<S>>().min(0x7fc0_0000);
        (signed.bitcast::<u32x16<S>>().min(0xffc0_0000) + noise) >> 16
    }
    let (low_noise, high_noise) = noises(simd, noise).widen();
    half(low, low_noise).relaxed_narrow(half(high, high_noise))
}
