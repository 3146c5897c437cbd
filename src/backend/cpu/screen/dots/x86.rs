//! VNNI, which multiplies and accumulates in one instruction.

#![expect(unsafe_code, reason = "fearless_simd has no VNNI")]

#[cfg(target_arch = "x86")]
use std::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use std::arch::asm;

use bytemuck::cast;

use super::{
    operands::{FineStrip, RowQuad, Shape, Sums},
    tile::{self, Instructions},
};
use crate::backend::cpu::screen::codes::Line;

#[derive(Clone, Copy, Debug)]
pub enum Vnni {
    Narrow(Ymm),
    /// Intel's cores add 512 bits only on the two ports that multiply, so Winograd would lose.
    Wide(Zmm),
    /// AMD's have four pipes that add, of which two multiply. Six rows in eight keep all busy.
    WideWinograd(Zmm),
}

pub fn is_amd() -> bool {
    __cpuid(0).ebx.to_le_bytes() == *b"Auth"
}

impl Vnni {
    pub fn narrow() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("avxvnni");
        present.then_some(Self::Narrow(Ymm(())))
    }

    pub fn wide(winograd: bool) -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vnni");
        present.then_some(Zmm(())).map(if winograd { Self::WideWinograd } else { Self::Wide })
    }

    pub fn shape(self) -> Shape {
        match self {
            Self::Narrow(_) => Shape { rows: 6, panels: 1, winograd: 0 },
            Self::Wide(_) => Shape { rows: 12, panels: 2, winograd: 0 },
            Self::WideWinograd(_) => Shape { rows: 8, panels: 2, winograd: 6 },
        }
    }

    #[inline(always)]
    pub fn fine(self, rows: &[RowQuad], strip: &FineStrip, sums: Sums<'_>) {
        match self {
            Self::Narrow(ymm) => ymm.run(
                #[inline(always)]
                || tile::fine::<_, 6, 1, 0>(ymm, rows, strip, sums),
            ),
            Self::Wide(zmm) => zmm.run(
                #[inline(always)]
                || tile::fine::<_, 12, 2, 0>(zmm, rows, strip, sums),
            ),
            Self::WideWinograd(zmm) => zmm.run(
                #[inline(always)]
                || tile::fine::<_, 8, 2, 6>(zmm, rows, strip, sums),
            ),
        }
    }

    #[inline(always)]
    pub fn coarse(self, row: &[RowQuad], panel: &[Line]) -> Line {
        match self {
            Self::Narrow(ymm) => ymm.run(
                #[inline(always)]
                || coarse::<_, 2>(ymm, row, panel),
            ),
            Self::Wide(zmm) | Self::WideWinograd(zmm) => zmm.run(
                #[inline(always)]
                || coarse::<_, 4>(zmm, row, panel),
            ),
        }
    }
}

trait Bytes: Instructions {
    /// Adds the dot product of four unsigned bytes and four signed ones to each sum.
    fn dot_bytes(
        self,
        sums: Self::Vector,
        unsigned: Self::Vector,
        signed: Self::Vector,
    ) -> Self::Vector;
}

/// `U` quads at a time go to sums of their own, so that no instruction waits for the last.
#[inline(always)]
fn coarse<I: Bytes, const U: usize>(simd: I, row: &[RowQuad], panel: &[Line]) -> Line {
    let mut sums = [[simd.splat(0); 2]; U];
    let ((row, row_rest), (panel, panel_rest)) = (row.as_chunks::<U>(), panel.as_chunks::<U>());
    for (quads, lines) in row.iter().zip(panel) {
        for at in 0..U {
            add_quad(simd, &mut sums[at], &quads[at], &lines[at]);
        }
    }
    for (quad, line) in row_rest.iter().zip(panel_rest) {
        add_quad(simd, &mut sums[0], quad, line);
    }
    let mut total = Line::default();
    for [high, low] in sums {
        let (Line(high), Line(low)) = (simd.store(high), simd.store(low));
        for (total, (high, low)) in total.0.iter_mut().zip(high.into_iter().zip(low)) {
            *total = total.wrapping_add(high << 8).wrapping_add(low);
        }
    }
    total
}

#[inline(always)]
fn add_quad<I: Bytes>(simd: I, sums: &mut [I::Vector; 2], quad: &RowQuad, line: &Line) {
    for (sum, &bytes) in sums.iter_mut().zip(quad) {
        *sum = simd.dot_bytes(*sum, simd.load(line), simd.splat(bytes));
    }
}

/// Declares proof that the CPU has `$features`, and the instructions on `$count` of `$register`.
macro_rules! registers {
    ($name:ident: [$register:ty; $count:literal], $features:literal,
     $splat:ident, $add_pairs:ident, $dot_bytes:ident, $dot_pairs:literal in $class:ident) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        impl $name {
            /// Compiles `work`, if it is inlined, for these instructions.
            #[inline(always)]
            fn run<T>(self, work: impl FnOnce() -> T) -> T {
                #[target_feature(enable = $features)]
                fn enabled<T>(work: impl FnOnce() -> T) -> T {
                    work()
                }
                // SAFETY: `self` is made only once the features have been detected.
                unsafe { enabled(work) }
            }

            /// LLVM splits the intrinsic into a multiplication and an addition, which undoes the gain.
            #[inline]
            #[target_feature(enable = $features)]
            fn vpdpwssd(mut sums: $register, a: $register, b: $register) -> $register {
                // SAFETY: the features are enabled, and the instruction touches only these registers.
                unsafe {
                    asm!(
                        concat!($dot_pairs, " {}, {}, {}"),
                        inout($class) sums, in($class) a, in($class) b,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
                sums
            }
        }

        impl Instructions for $name {
            type Vector = [$register; $count];

            #[inline(always)]
            fn load(self, line: &Line) -> Self::Vector {
                cast(*line)
            }

            #[inline(always)]
            fn store(self, vector: Self::Vector) -> Line {
                cast(vector)
            }

            #[inline(always)]
            fn splat(self, word: i32) -> Self::Vector {
                // SAFETY: as in `run`.
                [unsafe { $splat(word) }; $count]
            }

            #[inline(always)]
            fn add_pairs(self, mut a: Self::Vector, b: Self::Vector) -> Self::Vector {
                for (a, b) in a.iter_mut().zip(b) {
                    // SAFETY: as in `run`.
                    *a = unsafe { $add_pairs(*a, b) };
                }
                a
            }

            #[inline(always)]
            fn dot_pairs(
                self,
                mut sums: Self::Vector,
                a: Self::Vector,
                b: Self::Vector,
            ) -> Self::Vector {
                for (at, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: as in `run`.
                    *sum = unsafe { Self::vpdpwssd(*sum, a[at], b[at]) };
                }
                sums
            }
        }

        impl Bytes for $name {
            #[inline(always)]
            fn dot_bytes(
                self,
                mut sums: Self::Vector,
                a: Self::Vector,
                b: Self::Vector,
            ) -> Self::Vector {
                for (at, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: as in `run`.
                    *sum = unsafe { $dot_bytes(*sum, a[at], b[at]) };
                }
                sums
            }
        }
    };
}

registers! {
    Ymm: [__m256i; 2], "avx2,avxvnni",
    _mm256_set1_epi32, _mm256_add_epi16, _mm256_dpbusd_avx_epi32, "{{vex}} vpdpwssd" in ymm_reg
}
registers! {
    Zmm: [__m512i; 1], "avx512bw,avx512vnni",
    _mm512_set1_epi32, _mm512_add_epi16, _mm512_dpbusd_epi32, "vpdpwssd" in zmm_reg
}
