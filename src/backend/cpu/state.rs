//! How numbers are loaded and stored, a block at a time. `numbers/packing.rs` defines the formats.

use fearless_simd::{f32x16, i32x16, prelude::*, u8x32, u16x32, u32x16};

use crate::numbers::{BLOCK, BLOCK_WORDS, KNEE, NOISE_STRIDE, Packing, TOP_STEP};

/// A block's numbers.
pub(super) type Pair<S> = [f32x16<S>; 2];

pub(super) trait State: Copy {
    /// For an array of this packing, which must be one that it handles.
    fn of(packing: Packing) -> Self;

    /// In a block.
    fn words(self) -> usize;

    fn load<S: Simd>(self, simd: S, words: &[u32], signed: bool) -> Pair<S>;

    /// `noise` is the block's.
    fn store<S: Simd>(self, simd: S, words: &mut [u32], signed: bool, values: Pair<S>, noise: u16);
}

/// The first two methods of a state that handles one packing.
macro_rules! fixed {
    ($words:expr) => {
        #[inline(always)]
        fn of(_: Packing) -> Self {
            Self
        }

        #[inline(always)]
        fn words(self) -> usize {
            $words
        }
    };
}

#[derive(Clone, Copy)]
pub(super) struct F32;

impl State for F32 {
    fixed!(BLOCK);

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, words: &[u32], _: bool) -> Pair<S> {
        let (low, high) = words[..BLOCK].split_at(BLOCK / 2);
        [u32x16::from_slice(simd, low).bitcast(), u32x16::from_slice(simd, high).bitcast()]
    }

    #[inline(always)]
    fn store<S: Simd>(self, _: S, words: &mut [u32], _: bool, values: Pair<S>, _: u16) {
        values[0].to_bits().store_slice(&mut words[..BLOCK / 2]);
        values[1].to_bits().store_slice(&mut words[BLOCK / 2..BLOCK]);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Bf16;

impl State for Bf16 {
    fixed!(BLOCK / 2);

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, words: &[u32], _: bool) -> Pair<S> {
        widened(u32x16::from_slice(simd, words).bitcast())
    }

    #[inline(always)]
    fn store<S: Simd>(self, simd: S, words: &mut [u32], _: bool, values: Pair<S>, noise: u16) {
        dithered(simd, values, noise).bitcast::<u32x16<S>>().store_slice(words);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Int8;

impl State for Int8 {
    fixed!(BLOCK_WORDS);

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, words: &[u32], signed: bool) -> Pair<S> {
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

    #[inline(always)]
    fn store<S: Simd>(self, simd: S, words: &mut [u32], signed: bool, values: Pair<S>, noise: u16) {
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

/// bf16, as a block's even numbers and its odd ones. That takes no shuffles, and serves wherever all
/// arrays are in this order.
#[derive(Clone, Copy)]
pub(super) struct Dealt;

impl State for Dealt {
    fixed!(BLOCK / 2);

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, words: &[u32], _: bool) -> Pair<S> {
        let pairs = u32x16::from_slice(simd, words);
        [(pairs << 16).bitcast(), (pairs & 0xffff_0000).bitcast()]
    }

    #[inline(always)]
    fn store<S: Simd>(self, simd: S, words: &mut [u32], _: bool, [even, odd]: Pair<S>, noise: u16) {
        let noises = noises(simd, noise).bitcast::<u32x16<S>>();
        // A NaN here has the low bits of one of its operands', which are 0, so no carry leaves it.
        let (even, odd) = (even.to_bits() + (noises & 0xffff), odd.to_bits() + (noises >> 16));
        (even >> 16 | odd & 0xffff_0000).store_slice(words);
    }
}

/// f32, bf16 or, if `BYTES`, int8, told apart at run time.
#[derive(Clone, Copy)]
pub(super) struct Any<const BYTES: bool> {
    words: usize,
}

impl<const BYTES: bool> State for Any<BYTES> {
    #[inline(always)]
    fn of(packing: Packing) -> Self {
        let packed = if BYTES && packing.is_bytes() { BLOCK_WORDS } else { BLOCK / 2 };
        Self { words: if packing.is_packed() { packed } else { BLOCK } }
    }

    #[inline(always)]
    fn words(self) -> usize {
        self.words
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, words: &[u32], signed: bool) -> Pair<S> {
        match self.words {
            BLOCK => F32.load(simd, words, signed),
            BLOCK_WORDS if BYTES => load_bytes(simd, words, signed),
            _ => Bf16.load(simd, words, signed),
        }
    }

    #[inline(always)]
    fn store<S: Simd>(self, simd: S, words: &mut [u32], signed: bool, values: Pair<S>, noise: u16) {
        match self.words {
            BLOCK => F32.store(simd, words, signed, values, noise),
            BLOCK_WORDS if BYTES => store_bytes(simd, words, signed, values, noise),
            _ => Bf16.store(simd, words, signed, values, noise),
        }
    }
}

// These two are long, and would otherwise be compiled again for each moment of each rule.
#[inline(never)]
fn load_bytes<S: Simd>(simd: S, words: &[u32], signed: bool) -> Pair<S> {
    simd.vectorize(
        #[inline(always)]
        || Int8.load(simd, words, signed),
    )
}

#[inline(never)]
fn store_bytes<S: Simd>(simd: S, words: &mut [u32], signed: bool, values: Pair<S>, noise: u16) {
    simd.vectorize(
        #[inline(always)]
        || Int8.store(simd, words, signed, values, noise),
    );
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
pub(super) fn noises<S: Simd>(simd: S, noise: u16) -> u16x32<S> {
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
    let (low_noise, high_noise) = noises(simd, noise).widen();
    (noisy(low, low_noise) >> 16).relaxed_narrow(noisy(high, high_noise) >> 16)
}

/// The bits of `x` plus 16 of noise, whose high halves are then `x` rounded at random.
#[inline(always)]
fn noisy<S: Simd>(x: f32x16<S>, noise: u32x16<S>) -> u32x16<S> {
    // Noise could carry out of the highest NaNs, so those of either sign are lowered first.
    let signed = x.to_bits().bitcast::<i32x16<S>>().min(0x7fc0_0000);
    signed.bitcast::<u32x16<S>>().min(0xffc0_0000) + noise
}
