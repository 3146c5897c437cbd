//! Numbers in other forms than f32. This scalar code defines the formats, and `docs/compact.md`
//! explains them.

use half::{bf16, f16};

use super::Precision;

/// Numbers that share a scale, and a draw of noise. A packed array is cut only between blocks.
pub(crate) const BLOCK: usize = 32;
/// A block of bytes in words: its codes, then its top, the bf16 bits of a bound on its magnitudes.
pub(crate) const BLOCK_WORDS: usize = BLOCK / 4 + 1;

/// A code stands for a distance below its block's top, in steps of bf16: 128 to an octave.
/// Codes are four times as dense above this distance as below it. They reach over 42 octaves, which
/// holds the squares of gradients a factor of 10⁶ apart.
pub(crate) const KNEE: u16 = 7 * 128;
/// A top is a multiple of the widest gap between codes. Every power of two is then a code, so that
/// bits are linear between neighbours, and rounding on them has no bias.
pub(crate) const TOP_STEP: u16 = 64;
/// The noise that makes rounding go to the nearest.
pub(crate) const NEAREST: u16 = 0x8020;
/// What the noise moves by from one number of a block to the next: the golden ratio of 2¹⁶.
pub(crate) const NOISE_STRIDE: u16 = 0x9e37;

/// A change to an average is rounded at random if its bits lie this far below the average's: 12 octaves.
pub(crate) const SLIGHT: u32 = 12 << 23;

/// How an array's numbers lie in its words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Packing {
    #[default]
    F32,
    /// Two to a word, the first in the low half. A last half that is left over is padding.
    F16,
    Bf16,
    /// A sign and 7 bits of code, of which the last means 0.
    SignedBytes,
    /// 8 bits of code, of which the last is the least that it can say. Rounding never makes a 0.
    UnsignedBytes,
    /// A word for each block, with a bit set for each number that is not ±0, the first lowest.
    Bits,
    /// Whole numbers, of which the least stands for any that is out of range.
    I32,
}

impl From<Precision> for Packing {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::F16 => Self::F16,
            Precision::Bf16 => Self::Bf16,
            Precision::Int8 => Self::SignedBytes,
            Precision::I32 => Self::I32,
        }
    }
}

impl Packing {
    pub fn precision(self) -> Precision {
        match self {
            Self::F32 => Precision::F32,
            Self::F16 => Precision::F16,
            Self::Bf16 => Precision::Bf16,
            Self::SignedBytes | Self::UnsignedBytes => Precision::Int8,
            Self::I32 => Precision::I32,
            Self::Bits => unreachable!("callers are shown no array of bits"),
        }
    }

    /// Whether its numbers share words.
    pub fn is_packed(self) -> bool {
        self.bits() < 32
    }

    /// Whether it has blocks of codes, each with a top.
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::SignedBytes | Self::UnsignedBytes)
    }

    /// The bits in each number or code.
    pub fn bits(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::SignedBytes | Self::UnsignedBytes => 8,
            Self::Bits => 1,
        }
    }

    /// The bits of a gradient's number that are all clear only if it is ±0.
    pub fn magnitude(self) -> u32 {
        if self == Self::I32 { u32::MAX } else { u32::MAX >> (33 - self.bits()) }
    }

    /// The word that holds number `i`, and which of its bits do.
    pub fn field(self, i: usize) -> (usize, u32) {
        let (bits, within) = (self.bits(), i % BLOCK * self.bits());
        (self.words(i - i % BLOCK) + within / 32, u32::MAX >> (32 - bits) << (within % 32))
    }

    /// The words that hold `len` numbers.
    #[inline]
    pub fn words(self, len: usize) -> usize {
        match self {
            Self::F32 | Self::I32 => len,
            Self::F16 | Self::Bf16 => len.div_ceil(2),
            Self::SignedBytes | Self::UnsignedBytes => len.div_ceil(BLOCK) * BLOCK_WORDS,
            Self::Bits => len.div_ceil(BLOCK),
        }
    }

    /// The numbers that `words` words have room for.
    pub fn room(self, words: usize) -> usize {
        match self {
            Self::F32 | Self::I32 => words,
            Self::F16 | Self::Bf16 => words.saturating_mul(2),
            Self::SignedBytes | Self::UnsignedBytes => (words / BLOCK_WORDS).saturating_mul(BLOCK),
            Self::Bits => words.saturating_mul(BLOCK),
        }
    }

    /// The low bits of a position that its code drops, and the last code.
    pub const fn code_range(self) -> (u32, u16) {
        if matches!(self, Self::SignedBytes) { (6, 127) } else { (5, 255) }
    }

    /// The top of a block with this largest magnitude.
    #[inline]
    pub fn top_above(largest: u16) -> u16 {
        largest.min(0x8000 - TOP_STEP).next_multiple_of(TOP_STEP)
    }

    /// Rounds to the nearest or, in a tensor's `step`-th update, at random with no bias.
    pub fn pack(self, values: &[f32], step: Option<u32>) -> Vec<u32> {
        let noise = |index: usize| step.map_or(NEAREST, |step| noise(step, index));
        let half = |(index, &x): (usize, &f32)| match self {
            Self::F16 => f16::from_f32(x).to_bits(),
            Self::Bf16 if step.is_none() => bf16::from_f32(x).to_bits(),
            _ if x.is_nan() => (x.to_bits() >> 16) as u16 | 0x40,
            _ => ((x.to_bits() + u32::from(noise(index))) >> 16) as u16,
        };
        let halves = || Vec::from_iter(values.iter().enumerate().map(half));
        match self {
            Self::F32 => bytemuck::cast_slice(values).to_vec(),
            Self::F16 | Self::Bf16 => {
                let word =
                    |pair: &[u16]| pair.iter().rfold(0, |word, &half| word << 16 | u32::from(half));
                halves().chunks(2).map(word).collect()
            }
            Self::SignedBytes | Self::UnsignedBytes => {
                let halves = halves();
                let blocks = halves.chunks(BLOCK).enumerate();
                blocks
                    .flat_map(|(n, block)| self.pack_block(block, |i| noise(n * BLOCK + i)))
                    .collect()
            }
            Self::Bits => values.chunks(BLOCK).map(Self::pack_bits).collect(),
            Self::I32 => values.iter().map(|&x| to_fixed(x) as u32).collect(),
        }
    }

    fn pack_bits(block: &[f32]) -> u32 {
        block
            .iter()
            .zip(0..)
            .fold(0, |word, (x, bit)| word | u32::from(x.to_bits() << 1 != 0) << bit)
    }

    fn pack_block(self, halves: &[u16], noise: impl Fn(usize) -> u16) -> [u32; BLOCK_WORDS] {
        let (dropped, last) = self.code_range();
        let top = Self::top_above(halves.iter().map(|half| half & 0x7fff).max().unwrap_or(0));
        let mut words = [0; BLOCK_WORDS];
        for i in 0..BLOCK {
            let half = halves.get(i).copied().unwrap_or(0);
            let distance = u32::from(top.saturating_sub(half & 0x7fff));
            let position = (4 * distance).min(distance + 3 * u32::from(KNEE));
            let dither = u32::from(noise(i) % TOP_STEP) >> (6 - dropped);
            let code = ((position + dither) >> dropped).min(last.into());
            let sign = if self == Self::SignedBytes { u32::from(half >> 15) << 7 } else { 0 };
            words[i / 4] |= (code | sign) << (8 * (i % 4));
        }
        words[BLOCK_WORDS - 1] = top.into();
        words
    }

    /// The first `len` numbers.
    pub fn unpack(self, words: &[u32], len: usize) -> Vec<f32> {
        let half = |i: usize| (words[i / 2] >> (16 * (i % 2))) as u16;
        let number = |i: usize| match self {
            Self::F32 => f32::from_bits(words[i]),
            Self::F16 => f16::from_bits(half(i)).to_f32(),
            Self::Bf16 => f32::from_bits(u32::from(half(i)) << 16),
            Self::SignedBytes | Self::UnsignedBytes => {
                let block = &words[i / BLOCK * BLOCK_WORDS..];
                let byte = u16::from((block[i % BLOCK / 4] >> (8 * (i % 4))) as u8);
                self.unpack_byte(byte, block[BLOCK_WORDS - 1] as u16)
            }
            Self::Bits => (words[i / BLOCK] >> (i % BLOCK) & 1) as f32,
            Self::I32 => from_fixed(words[i] as i32),
        };
        (0..len).map(number).collect()
    }

    fn unpack_byte(self, byte: u16, top: u16) -> f32 {
        let (dropped, last) = self.code_range();
        let (sign, position) = ((byte & !last) << 8, (byte & last) << dropped);
        let distance = (position / 4).max(position.saturating_sub(3 * KNEE));
        let is_zero = self == Self::SignedBytes && byte & last == last;
        f32::from_bits(
            u32::from(sign | if is_zero { 0 } else { top.saturating_sub(distance) }) << 16,
        )
    }
}

fn to_fixed(x: f32) -> i32 {
    if x.abs() < -(i32::MIN as f32) { libm::rintf(x) as i32 } else { i32::MIN }
}

#[inline(always)]
pub(crate) fn from_fixed(sum: i32) -> f32 {
    if sum == i32::MIN { f32::INFINITY } else { sum as f32 }
}

/// The noise of a tensor's number `index` at one of its updates.
pub(crate) fn noise(step: u32, index: usize) -> u16 {
    let offset = NOISE_STRIDE.wrapping_mul((index % BLOCK) as u16);
    block_noise(step, (index / BLOCK) as u32).wrapping_add(offset)
}

/// A block's noise at one update of its tensor. It depends on nothing else, so runs repeat.
#[inline]
pub(crate) fn block_noise(step: u32, block: u32) -> u16 {
    fn hash(x: u32) -> u32 {
        let x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
        let x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
        x ^ (x >> 16)
    }
    hash(hash(step) ^ block) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_rounding_has_no_bias() {
        let values = Vec::from_iter((0..45).map(|i| 0.7_f32.powi(i) * 3.0));
        for packing in [Packing::Bf16, Packing::SignedBytes, Packing::UnsignedBytes] {
            let mut sums = vec![0.0; values.len()];
            for step in 0..4000 {
                let rounded = packing.unpack(&packing.pack(&values, Some(step)), values.len());
                sums.iter_mut().zip(rounded).for_each(|(sum, x)| *sum += f64::from(x) / 4000.0);
            }
            let allowed = if packing == Packing::Bf16 { 3e-4 } else { 0.015 };
            let errors = sums.iter().zip(&values).map(|(mean, &x)| mean / f64::from(x) - 1.0);
            assert!(errors.clone().all(|error| error.abs() < allowed), "{packing:?}");
            assert!(errors.sum::<f64>().abs() / 45.0 < allowed / 5.0, "{packing:?}");
        }
    }

    #[test]
    fn far_below_the_top_only_a_signed_number_becomes_zero() {
        let round = |packing: Packing| packing.unpack(&packing.pack(&[2.0, 1e-30], None), 2);
        assert_eq!(round(Packing::SignedBytes), [2.0, 0.0]);
        assert!(matches!(round(Packing::UnsignedBytes)[..], [2.0, 2e-13..4e-13]));
    }
}
