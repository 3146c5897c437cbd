//! x86's integer products: VNNI, which multiplies and accumulates in one instruction, and the older
//! ones of AVX2 and AVX-512.

#![expect(unsafe_code, reason = "fearless_simd has no VNNI, and no AVX-512 before Ice Lake")]

#[cfg(target_arch = "x86")]
use std::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use std::arch::asm;

use bytemuck::cast;

use super::{
    operands::{Form, Shape, Strip, Sums},
    tile::{self, Instructions},
};
use crate::backend::cpu::screen::codes::Line;

#[derive(Clone, Copy, Debug)]
pub enum X86 {
    Narrow(Ymm),
    NarrowWithoutVnni(YmmWithoutVnni),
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

    pub fn avx2() -> Option<Self> {
        YmmWithoutVnni::detect().map(Self::NarrowWithoutVnni)
    }

    /// The 512-bit kernels that this CPU can run, best first.
    pub fn wide() -> impl Iterator<Item = Self> {
        let mut vnni = [Self::Wide, Self::WideWinograd].map(|kind| Zmm::detect().map(kind));
        if __cpuid(0).ebx.to_le_bytes() == *b"Auth" {
            vnni.reverse();
        }
        vnni.into_iter().chain([ZmmWithoutVnni::detect().map(Self::WideWithoutVnni)]).flatten()
    }

    pub fn fine_shape(self) -> Shape {
        let (rows, panels, winograd) = match self {
            Self::Narrow(_) => (6, 1, 0),
            Self::NarrowWithoutVnni(_) => (4, 1, 4),
            Self::Wide(_) => (12, 2, 0),
            Self::WideWinograd(_) => (8, 2, 6),
            Self::WideWithoutVnni(_) => (6, 2, 6),
        };
        Shape { form: Form::Fine, rows, panels, winograd }
    }

    #[inline(always)]
    pub fn fine(self, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
        match self {
            Self::Narrow(ymm) => ymm.fine::<6, 1, 0>(rows, strip, sums),
            Self::NarrowWithoutVnni(ymm) => ymm.fine::<4, 1, 4>(rows, strip, sums),
            Self::Wide(zmm) => zmm.fine::<12, 2, 0>(rows, strip, sums),
            Self::WideWinograd(zmm) => zmm.fine::<8, 2, 6>(rows, strip, sums),
            Self::WideWithoutVnni(zmm) => zmm.fine::<6, 2, 6>(rows, strip, sums),
        }
    }

    pub fn bytes_shape(self) -> Shape {
        match self {
            Self::Narrow(_) => Shape::new(Form::Bytes, 6, 1),
            Self::NarrowWithoutVnni(_) => Shape::new(Form::PairedBytes, 4, 1),
            Self::Wide(_) | Self::WideWinograd(_) => Shape::new(Form::Bytes, 12, 2),
            Self::WideWithoutVnni(_) => Shape::new(Form::PairedBytes, 8, 2),
        }
    }

    #[inline(always)]
    pub fn bytes(self, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
        match self {
            Self::Narrow(ymm) => ymm.bytes::<6, 1>(rows, strip, sums),
            Self::NarrowWithoutVnni(ymm) => ymm.bytes::<4, 1>(rows, strip, sums),
            Self::Wide(zmm) | Self::WideWinograd(zmm) => zmm.bytes::<12, 2>(rows, strip, sums),
            Self::WideWithoutVnni(zmm) => zmm.bytes::<8, 2>(rows, strip, sums),
        }
    }

    pub fn has_vnni(self) -> bool {
        !matches!(self, Self::NarrowWithoutVnni(_) | Self::WideWithoutVnni(_))
    }

    /// `None` unless it [has VNNI](Self::has_vnni).
    #[inline(always)]
    pub fn coarse(self, row: &[[i32; 2]], panel: &[Line]) -> Option<Line> {
        match self {
            Self::Narrow(ymm) => Some(ymm.run(
                #[inline(always)]
                || coarse::<_, 2>(ymm, row, panel),
            )),
            Self::Wide(zmm) | Self::WideWinograd(zmm) => Some(zmm.run(
                #[inline(always)]
                || coarse::<_, 4>(zmm, row, panel),
            )),
            Self::NarrowWithoutVnni(_) | Self::WideWithoutVnni(_) => None,
        }
    }
}

/// Instructions that multiply `K` words of bytes.
trait Bytes<const K: usize>: Instructions {
    /// Adds the dot product of unsigned bytes and signed ones to each sum.
    fn dot_bytes(
        self,
        sums: Self::Vector,
        unsigned: [Self::Vector; K],
        signed: [Self::Vector; K],
    ) -> Self::Vector;
}

/// `U` quads at a time go to sums of their own, so that no instruction waits for the last.
#[inline(always)]
fn coarse<I: Bytes<1>, const U: usize>(simd: I, row: &[[i32; 2]], panel: &[Line]) -> Line {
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
fn add_quad<I: Bytes<1>>(simd: I, sums: &mut [I::Vector; 2], quad: &[i32; 2], line: &Line) {
    for (sum, &bytes) in sums.iter_mut().zip(quad) {
        *sum = simd.dot_bytes(*sum, [simd.load(line)], [simd.splat(bytes)]);
    }
}

/// Declares proof that the CPU has some features, and the instructions on `$count` of `$register`.
macro_rules! registers {
    ($name:ident: [$register:ty; $count:literal] with [$($feature:tt)*],
     $splat:ident, $add_pairs:ident, $dot_pairs:ident, $dot_bytes:ident of $($word:literal)*) => {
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
                rows: &[i32],
                strip: &Strip,
                sums: Sums<'_>,
            ) {
                self.run(
                    #[inline(always)]
                    || tile::fine::<_, R, N, W>(self, rows, strip, sums),
                );
            }

            #[inline(always)]
            fn bytes<const R: usize, const N: usize>(self, rows: &[i32], strip: &Strip, sums: Sums<'_>) {
                self.run(
                    #[inline(always)]
                    || {
                        tile::walk(
                            self,
                            [[self.splat(0); N]; R],
                            (rows, strip, sums),
                            #[inline(always)]
                            |_, sum, row, panel| self.dot_bytes(sum, panel, row),
                        )
                    },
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

            #[inline(always)]
            fn dot_pairs(self, mut sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
                for (at, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: as in `run`.
                    *sum = unsafe { $dot_pairs(*sum, a[at], b[at]) };
                }
                sums
            }
        }

        impl Bytes<{ [$($word),*].len() }> for $name {
            #[inline(always)]
            fn dot_bytes(
                self,
                mut sums: Self::Vector,
                unsigned: [Self::Vector; [$($word),*].len()],
                signed: [Self::Vector; [$($word),*].len()],
            ) -> Self::Vector {
                for (at, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: as in `run`.
                    *sum = unsafe { $dot_bytes(*sum, $(unsigned[$word][at], signed[$word][at]),*) };
                }
                sums
            }
        }
    };
}

registers! {
    Ymm: [__m256i; 2] with ["avx2" "avxvnni"],
    _mm256_set1_epi32, _mm256_add_epi16, vpdpwssd_256, _mm256_dpbusd_avx_epi32 of 0
}
registers! {
    YmmWithoutVnni: [__m256i; 2] with ["avx2"],
    _mm256_set1_epi32, _mm256_add_epi16, vpmaddwd_256, vpmaddubsw_256 of 0 1
}
registers! {
    Zmm: [__m512i; 1] with ["avx512bw" "avx512vnni"],
    _mm512_set1_epi32, _mm512_add_epi16, vpdpwssd_512, _mm512_dpbusd_epi32 of 0
}
registers! {
    ZmmWithoutVnni: [__m512i; 1] with ["avx512bw"],
    _mm512_set1_epi32, _mm512_add_epi16, vpmaddwd_512, vpmaddubsw_512 of 0 1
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
#[target_feature(enable = "avx2")]
fn vpmaddwd_256(sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
    _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn vpmaddwd_512(sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))
}

/// Two quads share one widening to 32 bits. Without that, bytes would be no faster than pairs.
#[inline]
#[target_feature(enable = "avx2")]
fn vpmaddubsw_256(sums: __m256i, d0: __m256i, x0: __m256i, d1: __m256i, x1: __m256i) -> __m256i {
    let narrow = _mm256_add_epi16(_mm256_maddubs_epi16(d0, x0), _mm256_maddubs_epi16(d1, x1));
    vpmaddwd_256(sums, narrow, _mm256_set1_epi16(1))
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn vpmaddubsw_512(sums: __m512i, d0: __m512i, x0: __m512i, d1: __m512i, x1: __m512i) -> __m512i {
    let narrow = _mm512_add_epi16(_mm512_maddubs_epi16(d0, x0), _mm512_maddubs_epi16(d1, x1));
    vpmaddwd_512(sums, narrow, _mm512_set1_epi16(1))
}
