//! Integer dot products of rows with panels of codes, by the best instructions that a CPU has.
//!
//! All arithmetic wraps and each true result fits, so every kernel's sums are exact.

#[cfg(target_arch = "aarch64")]
mod arm;
mod known_answer;
mod operands;
mod tile;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86;

use fearless_simd::{Level, prelude::*};
pub(super) use operands::{BAND, Form, PackedRows, Shape, Strip, Sums};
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

/// The bits that a scan takes of each side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Resolution {
    /// 16 of each row and 13 of each atom.
    Fine,
    /// 16 and 8, for so few rows that reading the atoms is all that matters.
    Coarse,
    /// 8 and 8.
    Bytes,
}

impl Dots {
    /// The best within `set` that give the [known answers](known_answer).
    pub fn new(set: InstructionSet, level: Level) -> Self {
        let is_right = |&dots: &Self| known_answer::is_given(level, dots, 3);
        Self::special(set).filter(is_right).unwrap_or(Self::Portable)
    }

    fn special(set: InstructionSet) -> Option<Self> {
        match set {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            InstructionSet::Avx512 => x86::X86::wide().next().map(Self::X86),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            InstructionSet::AvxVnni => x86::X86::narrow().map(Self::X86),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            InstructionSet::Avx2 => x86::X86::avx2().map(Self::X86),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => arm::Neon::new().map(Self::Neon),
            _ => None,
        }
    }

    /// The tile for a resolution, unless that is of bytes, and they would be no faster.
    #[inline(always)]
    pub(super) fn shape<S: Simd>(self, resolution: Resolution) -> Option<Shape> {
        let (fine, bytes, splits_rows) = match self {
            Self::Portable => (Portable::<S>::SHAPE, None, false),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::X86(x86) => (x86.fine_shape(), Some(x86.bytes_shape()), x86.has_vnni()),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => {
                (arm::FINE, neon.has_dot_product().then_some(arm::BYTES), neon.has_dot_product())
            }
        };
        match resolution {
            Resolution::Fine => Some(fine),
            Resolution::Coarse if splits_rows => Some(Shape::new(Form::CoarseBytes, 1, 1)),
            Resolution::Coarse => Some(Shape::new(Form::Coarse, 1, 1)),
            Resolution::Bytes => bytes,
        }
    }

    /// Writes the sums of a tile of rows with a strip. Both are in a form that it has a shape for.
    #[inline(always)]
    pub(super) fn tile<S: Simd>(self, simd: S, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
        match (self, strip.shape.form) {
            (Self::Portable, _) => Portable(simd).fine(rows, strip, sums),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::X86(x86), Form::Fine) => x86.fine(rows, strip, sums),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::X86(x86), _) => x86.bytes(rows, strip, sums),
            #[cfg(target_arch = "aarch64")]
            (Self::Neon(neon), Form::Fine) => neon.fine(rows, strip, sums),
            #[cfg(target_arch = "aarch64")]
            (Self::Neon(neon), _) => neon.bytes(rows, strip, sums),
        }
    }

    /// The sums of one row with a panel's coarse codes, straight from memory.
    #[inline(always)]
    pub(super) fn coarse<S: Simd>(self, simd: S, row: &[i32], panel: &[Line]) -> Line {
        let row = row.as_chunks().0;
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
    use super::*;

    /// Also those that this CPU can run but would not choose.
    fn kernels(set: InstructionSet) -> Vec<Dots> {
        let all = Dots::special(set).into_iter().chain([Dots::Portable]);
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let all = all.chain(x86::X86::wide().map(Dots::X86));
        all.collect()
    }

    #[test]
    fn every_kernel_gives_the_plain_sums() {
        for (set, level) in InstructionSet::levels() {
            for dots in kernels(set) {
                for quads in [1, 3, 4, 7, 300] {
                    assert!(known_answer::is_given(level, dots, quads), "{dots:?}, {quads} quads");
                }
            }
        }
    }
}
