//! Walking slices 16 elements at a time.

use fearless_simd::{f32x16, f64x8, prelude::*, u32x16};

pub(super) const LANES: usize = 16;

/// Sixteen consecutive positions in equally long slices, or the fewer that end them.
#[derive(Clone, Copy)]
pub(super) struct Lanes<S> {
    pub simd: S,
    start: usize,
    len: usize,
}

impl<S: Simd> Lanes<S> {
    /// Visits positions `0..len`. An inlined `visit` is compiled twice, so that only the last
    /// visit pays for being short.
    #[inline(always)]
    pub fn sweep(simd: S, len: usize, mut visit: impl FnMut(Self)) {
        let whole = len - len % LANES;
        let mut start = 0;
        while start < whole {
            visit(Self { simd, start, len: LANES });
            start += LANES;
        }
        if whole < len {
            visit(Self { simd, start: whole, len: len - whole });
        }
    }

    /// Lanes past the end are 0.
    #[inline(always)]
    pub fn load(self, from: &[f32]) -> f32x16<S> {
        let mut lanes = [0.0; LANES];
        lanes[..self.len].copy_from_slice(&from[self.start..self.start + self.len]);
        lanes.simd_into(self.simd)
    }

    #[inline(always)]
    pub fn store(self, to: &mut [f32], x: f32x16<S>) {
        to[self.start..self.start + self.len].copy_from_slice(&x.to_array()[..self.len]);
    }
}

/// A sum of squares in f64, which no f32 overflows or underflows.
#[derive(Clone, Copy)]
pub(super) struct Squares<S: Simd>(f64x8<S>);

impl<S: Simd> Squares<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self(f64x8::splat(simd, 0.0))
    }

    #[inline(always)]
    pub fn add(&mut self, x: f32x16<S>) {
        let (low, high) = x.widen();
        self.0 += low * low + high * high;
    }

    #[inline(always)]
    pub fn total(self) -> f64 {
        self.0.to_array().iter().sum()
    }

    #[inline(always)]
    pub fn of(simd: S, values: &[f32]) -> f64 {
        let mut squares = Self::new(simd);
        Lanes::sweep(
            simd,
            values.len(),
            #[inline(always)]
            |at| squares.add(at.load(values)),
        );
        squares.total()
    }

    /// The same for the products of two vectors.
    #[inline(always)]
    pub fn dot(simd: S, a: &[f32], b: &[f32]) -> f64 {
        let mut sum = Self::new(simd);
        Lanes::sweep(
            simd,
            a.len(),
            #[inline(always)]
            |at| {
                let (a, b) = (at.load(a).widen(), at.load(b).widen());
                sum.0 += a.0 * b.0 + a.1 * b.1;
            },
        );
        sum.total()
    }
}

/// `x` with its subnormals, and −0, set to 0.
#[inline(always)]
pub(super) fn flushed<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let (bits, exponents) = (x.to_bits(), x.to_bits() & 0x7f80_0000);
    #[cfg(target_arch = "x86_64")]
    if let fearless_simd::Level::Avx2(avx2) = x.simd.level() {
        use std::arch::x86_64::{__m256i, _mm256_sign_epi32};
        // One instruction for a comparison and a selection, which a step makes for every moment.
        fearless_simd::kernel!(
            #[inline(always)]
            fn where_positive(avx2: Avx2, x: [__m256i; 2], test: [__m256i; 2]) -> [__m256i; 2] {
                [_mm256_sign_epi32(x[0], test[0]), _mm256_sign_epi32(x[1], test[1])]
            }
        );
        let [bits, exponents] =
            [bytemuck::cast(bits.to_array()), bytemuck::cast(exponents.to_array())];
        return f32x16::load_array(x.simd, bytemuck::cast(where_positive(avx2, bits, exponents)));
    }
    exponents.simd_eq(0).select(u32x16::splat(x.simd, 0), bits).bitcast()
}

/// Hints that a cache line will be read soon. The address need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(line: *const T) {
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code, reason = "std has no portable prefetch")]
    // SAFETY: every x86-64 has SSE, and a prefetch accesses no memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(line.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
