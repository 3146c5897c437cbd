//! Integer dot products of rows with panels of codes, by the best instructions that a CPU has.
//!
//! All arithmetic wraps and each true result fits, so every kernel gives the same sums.

#[cfg(target_arch = "aarch64")]
mod arm;
mod operands;
mod tile;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86;

use fearless_simd::prelude::*;
pub(super) use operands::{BAND, FineStrip, MAX_ROW_CODE, PackedRows, Sums};
use operands::{RowQuad, Shape};
use tile::Portable;

use super::codes::Line;
use crate::backend::cpu::InstructionSet;

/// A choice of kernels.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Dots {
    Portable,
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    X86(x86::X86),
    #[cfg(target_arch = "aarch64")]
    Neon(arm::Neon),
}

impl Dots {
    /// The best within `set`.
    pub fn new(set: InstructionSet) -> Self {
        let special = match set {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            InstructionSet::Avx512 => x86::X86::wide().next().map(Self::X86),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            InstructionSet::AvxVnni => x86::X86::narrow().map(Self::X86),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => arm::Neon::new().map(Self::Neon),
            _ => None,
        };
        special.unwrap_or(Self::Portable)
    }

    /// The tile that `fine` takes.
    #[inline(always)]
    pub(super) fn shape<S: Simd>(self) -> Shape {
        match self {
            Self::Portable => Portable::<S>::SHAPE,
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::X86(x86) => x86.shape(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => arm::SHAPE,
        }
    }

    /// Whether `coarse` takes a row's codes as bytes.
    pub(super) fn multiplies_bytes(self) -> bool {
        match self {
            Self::Portable => false,
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::X86(x86) => x86.multiplies_bytes(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.multiplies_bytes(),
        }
    }

    /// Writes the sums of a tile of rows with a strip's fine codes.
    #[inline(always)]
    pub(super) fn fine<S: Simd>(
        self,
        simd: S,
        rows: &[RowQuad],
        strip: &FineStrip,
        sums: Sums<'_>,
    ) {
        match self {
            Self::Portable => Portable(simd).fine(rows, strip, sums),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::X86(x86) => x86.fine(rows, strip, sums),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.fine(rows, strip, sums),
        }
    }

    /// The sums of one row with a panel's coarse codes, straight from memory.
    #[inline(always)]
    pub(super) fn coarse<S: Simd>(self, simd: S, row: &[RowQuad], panel: &[Line]) -> Line {
        let by_bytes = match self {
            Self::Portable => None,
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::X86(x86) => x86.coarse(row, panel),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.coarse(row, panel),
        };
        match by_bytes {
            Some(sums) => sums,
            None => Portable(simd).coarse(row, panel),
        }
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::{super::codes::OFFSET, *};
    use crate::{numbers::Random, plan::search::tiles::PANEL};

    /// Also those that this CPU can run but would not choose.
    fn kernels(set: InstructionSet) -> Vec<Dots> {
        let all = [Dots::Portable, Dots::new(set)].into_iter();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let all = all.chain(x86::X86::wide().map(Dots::X86));
        all.collect()
    }

    #[inline(always)]
    fn check<S: Simd>(simd: S, dots: Dots, quads: usize) {
        let (shape, mut random) = (dots.shape::<S>(), Random::new(quads as u64));
        // A third of the numbers are at the ends of their range.
        let mut draw = |len, most: f32| -> Vec<i32> {
            random.normal(len).iter().map(|x| (x.clamp(-1.0, 1.0) * most) as i32).collect()
        };
        let codes = shape.panels * quads * 4 * PANEL;
        let (coarse, remainders) = (draw(codes, 127.0), draw(codes, 17.0));
        // The last tile is not full.
        let rows = draw((BAND - 1) * 4 * quads, MAX_ROW_CODE);
        let plane = |codes: &[i32]| {
            let bytes = Vec::from_iter(codes.iter().map(|code| (code + i32::from(OFFSET)) as u8));
            Vec::from_iter(
                bytes.chunks(size_of::<Line>()).map(bytemuck::pod_read_unaligned::<Line>),
            )
        };
        let expected = |row: usize, panel: usize, code: &dyn Fn(usize) -> i32| {
            std::array::from_fn::<_, PANEL, _>(|lane| {
                (0..4 * quads).fold(0_i32, |sum, column| {
                    let at = ((panel * quads + column / 4) * PANEL + lane) * 4 + column % 4;
                    sum.wrapping_add(rows[row * 4 * quads + column] * code(at))
                })
            })
        };

        let (mut tile, mut singly) =
            (PackedRows::fine(shape, quads), PackedRows::coarse(dots.multiplies_bytes(), quads));
        let mut strip = FineStrip::new(shape, quads);
        strip.unpack(simd, &plane(&coarse), &plane(&remainders));
        let floats = Vec::from_iter(rows.iter().map(|&code| code as f32));
        let excess =
            Vec::from_iter(floats.chunks(4 * quads).map(|row| [tile.push(row), singly.push(row)]));
        let mut sums = vec![[Line::default(); BAND]; shape.panels];
        for (index, rows) in tile.tiles().enumerate() {
            dots.fine(simd, rows, &strip, Sums { panels: &mut sums, first: index * shape.rows });
        }

        for (row, (alone, excess)) in singly.tiles().zip(excess).enumerate() {
            for (panel, sums) in sums.iter().enumerate() {
                let got = sums[row].0.map(|sum| sum.wrapping_sub(excess[0]));
                let want = expected(row, panel, &|at| 32 * coarse[at] + remainders[at]);
                assert_eq!(got, want, "fine, {dots:?}");
            }
            let got = dots.coarse(simd, alone, &plane(&coarse)[..quads]);
            let got = got.0.map(|sum| sum.wrapping_sub(excess[1]));
            assert_eq!(got, expected(row, 0, &|at| coarse[at]), "coarse, {dots:?}");
        }
    }

    #[test]
    fn every_kernel_gives_the_plain_sums() {
        for (set, level) in InstructionSet::levels() {
            for dots in kernels(set) {
                for quads in [1, 4, 7, 300] {
                    dispatch!(level, simd => check(simd, dots, quads));
                }
            }
        }
    }
}
