//! x86's integer products: VNNI, which multiplies and accumulates in one instruction, and AVX-512's.

#![expect(unsafe_code, reason = "fearless_simd has no VNNI, and no AVX-512 before Ice Lake")]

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
pub enum X86 {
    Narrow(Ymm),
    /// Intel's cores add 512 bits only on the two ports that multiply, so Winograd would lose.
    Wide(Zmm),
    /// AMD's have four pipes that add, of which two multiply. Six rows in eight keep all busy.
    WideWinograd(Zmm),
    /// Skylake multiplies and adds apart.
    WideWithoutVnni(ZmmWithoutVnni),
}

impl X86 {
    pub fn narrow() -> Option<Self> {
        Ymm::detect().map(Self::Narrow)
    }

    /// The 512-bit kernels that this CPU can run, best first.
    pub fn wide() -> impl Iterator<Item = Self> {
        let mut vnni = [Self::Wide, Self::WideWinograd].map(|kind| Zmm::detect().map(kind));
        if __cpuid(0).ebx.to_le_bytes() == *b"Auth" {
            vnni.reverse();
        }
        vnni.into_iter().chain([ZmmWithoutVnni::detect().map(Self::WideWithoutVnni)]).flatten()
    }

    pub fn shape(self) -> Shape {
        match self {
            Self::Narrow(_) => Shape { rows: 6, panels: 1, winograd: 0 },
            Self::Wide(_) => Shape { rows: 12, panels: 2, winograd: 0 },
            Self::WideWinograd(_) => Shape { rows: 8, panels: 2, winograd: 6 },
            Self::WideWithoutVnni(_) => Shape { rows: 6, panels: 2, winograd: 6 },
        }
    }

    pub fn multiplies_bytes(self) -> bool {
        !matches!(self, Self::WideWithoutVnni(_))
    }

    #[inline(always)]
    pub fn fine(self, rows: &[RowQuad], strip: &FineStrip, sums: Sums<'_>) {
        match self {
            Self::Narrow(ymm) => ymm.fine::<6, 1, 0>(rows, strip, sums),
            Self::Wide(zmm) => zmm.fine::<12, 2, 0>(rows, strip, sums),
            Self::WideWinograd(zmm) => zmm.fine::<8, 2, 6>(rows, strip, sums),
            Self::WideWithoutVnni(zmm) => zmm.fine::<6, 2, 6>(rows, strip, sums),
        }
    }

    /// `None` unless it [multiplies bytes](Self::multiplies_bytes).
    #[inline(always)]
    pub fn coarse(self, row: &[RowQuad], panel: &[Line]) -> Option<Line> {
        match self {
            Self::Narrow(ymm) => Some(ymm.run(
                #[inline(always)]
                || coarse::<_, 2>(ymm, row, panel),
            )),
            Self::Wide(zmm) | Self::WideWinograd(zmm) => Some(zmm.run(
                #[inline(always)]
                || coarse::<_, 4>(zmm, row, panel),
            )),
            Self::WideWithoutVnni(_) => None,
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

/// Declares proof that the CPU has some features, and the instructions on `$count` of `$register`.
macro_rules! registers {
    ($name:ident: [$register:ty; $count:literal] with [$($feature:tt)*],
     $splat:ident, $add_pairs:ident, $dot_pairs:ident $(, $dot_bytes:ident)?) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        impl $name {
            fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&*).then_some(Self(()))
            }

            /// Compiles `work`, if it is inlined, for these instructions.
            #[inline(always)]
            fn run<T>(self, work: impl FnOnce() -> T) -> T {
                $(#[target_feature(enable = $feature)])*
                fn enabled<T>(work: impl FnOnce() -> T) -> T {
                    work()
                }
                // SAFETY: `self` is made only once the features have been detected.
                unsafe { enabled(work) }
            }

            #[inline(always)]
            fn fine<const R: usize, const N: usize, const W: usize>(
                self,
                rows: &[RowQuad],
                strip: &FineStrip,
                sums: Sums<'_>,
            ) {
                self.run(
                    #[inline(always)]
                    || tile::fine::<_, R, N, W>(self, rows, strip, sums),
                );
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

            registers!(@accumulate dot_pairs by $dot_pairs);
        }

        $(impl Bytes for $name {
            registers!(@accumulate dot_bytes by $dot_bytes);
        })?
    };
    (@accumulate $method:ident by $instruction:ident) => {
        #[inline(always)]
        fn $method(self, mut sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            for (at, sum) in sums.iter_mut().enumerate() {
                // SAFETY: as in `run`.
                *sum = unsafe { $instruction(*sum, a[at], b[at]) };
            }
            sums
        }
    };
}

registers! {
    Ymm: [__m256i; 2] with ["avx2" "avxvnni"],
    _mm256_set1_epi32, _mm256_add_epi16, vpdpwssd_256, _mm256_dpbusd_avx_epi32
}
registers! {
    Zmm: [__m512i; 1] with ["avx512bw" "avx512vnni"],
    _mm512_set1_epi32, _mm512_add_epi16, vpdpwssd_512, _mm512_dpbusd_epi32
}
registers! {
    ZmmWithoutVnni: [__m512i; 1] with ["avx512bw"],
    _mm512_set1_epi32, _mm512_add_epi16, multiply_then_add
}

/// LLVM splits the intrinsic into a multiplication and an addition, which undoes the gain.
#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn vpdpwssd_256(mut sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: the features are enabled, and the instruction touches only these registers.
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sums, in(ymm_reg) a, in(ymm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "avx512bw,avx512vnni")]
fn vpdpwssd_512(mut sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: as in `vpdpwssd_256`.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn multiply_then_add(sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))
}
