use std::fmt;

use fearless_simd::Level;

/// The SIMD instructions that the cpu back end uses. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// AVX-512, with VNNI if the CPU has it. Skylake and Cascade Lake, which have only its first
    /// parts, use it for the integer products of a search, and AVX2 for the rest.
    Avx512,
    /// AVX2.
    Avx2,
    /// SSE4.2.
    Sse42,
    /// SSE2.
    Sse2,
    /// Arm's NEON.
    Neon,
    /// WebAssembly's, in builds with `-C target-feature=+simd128`.
    Simd128,
    /// None.
    Scalar,
    /// AVX2 with VNNI at 256 bits, as on Alder Lake and later.
    AvxVnni,
}

impl InstructionSet {
    /// Those that this machine and build can run, best first. There is always one.
    pub fn available() -> Vec<Self> {
        Self::levels().into_iter().map(|(set, _)| set).collect()
    }

    pub(crate) fn levels() -> Vec<(Self, Level)> {
        let best = Level::new();
        let levels: &[_] = &[
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::Avx512, x86::avx512(best)),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::AvxVnni, x86::avx_vnni(best)),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::Avx2, best.as_avx2().map(fearless_simd::Simd::level)),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::Sse42, best.as_sse4_2().map(fearless_simd::Simd::level)),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            (Self::Sse2, best.as_sse2().map(fearless_simd::Simd::level)),
            #[cfg(target_arch = "aarch64")]
            (Self::Neon, best.as_neon().map(fearless_simd::Simd::level)),
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            (Self::Simd128, best.as_wasm_simd128().map(fearless_simd::Simd::level)),
            (Self::Scalar, best.is_fallback().then_some(best)),
        ];
        levels.iter().filter_map(|&(set, level)| Some((set, level?))).collect()
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Avx512 => "AVX-512",
            Self::AvxVnni => "AVX-VNNI",
            Self::Avx2 => "AVX2",
            Self::Sse42 => "SSE4.2",
            Self::Sse2 => "SSE2",
            Self::Neon => "NEON",
            Self::Simd128 => "wasm SIMD",
            Self::Scalar => "scalar",
        })
    }
}

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86 {
    use fearless_simd::{Avx512, Level, Simd};

    macro_rules! has {
        ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
    }

    /// `fearless_simd` asks for all that Ice Lake has, but hypervisors hide some of it, such as
    /// `xsaves`. This asks only for what a kernel can use.
    pub fn avx512(best: Level) -> Option<Level> {
        let avx2 = best.as_avx2().filter(|_| has!("avx512f" "avx512bw"))?;
        if !has!("avx512bitalg" "avx512cd" "avx512dq" "avx512ifma" "avx512vbmi" "avx512vbmi2"
            "avx512vl" "avx512vnni" "avx512vpopcntdq" "gfni" "pclmulqdq" "vpclmulqdq" "adx")
        {
            return Some(avx2.level());
        }
        #[expect(unsafe_code, reason = "fearless_simd's own detection is too strict")]
        // SAFETY: the token's other features are for AES, SHA, random numbers and saving registers.
        // No kernel calls their intrinsics, and the compiler emits them for nothing else.
        Some(unsafe { Avx512::assume_supported() }.level())
    }

    pub fn avx_vnni(best: Level) -> Option<Level> {
        best.as_avx2().filter(|_| has!("avxvnni")).map(Simd::level)
    }
}
