//! Atoms that are stored in 16 bits, as f32.

use fearless_simd::{f32x4, prelude::*, u16x8, u32x4};

use crate::{numbers::Packing, plan::search::Format};

/// As [`Format::widen`]. WebAssembly has no instruction for f16, and a number at a time would take
/// many times as long as the sums that follow.
#[inline(always)]
pub(super) fn widen<S: Simd>(simd: S, format: Format, record: &[u32], to: &mut [f32]) {
    match cfg!(target_family = "wasm") && format.packing == Packing::F16 {
        true => widen_f16(simd, record, to),
        false => format.widen(record, to),
    }
}

#[inline(always)]
fn widen_f16<S: Simd>(simd: S, record: &[u32], to: &mut [f32]) {
    let halves = &bytemuck::cast_slice::<u32, u16>(record)[..to.len()];
    let ((eights, rest), (to, to_rest)) = (halves.as_chunks::<8>(), to.as_chunks_mut::<8>());
    for (eight, to) in eights.iter().zip(to) {
        let (low, high) = u16x8::load_array_ref(simd, eight).widen();
        *to = from_f16(low).combine(from_f16(high)).to_array();
    }
    for (&half, to) in rest.iter().zip(to_rest) {
        *to = half::f16::from_bits(half).to_f32();
    }
}

/// It makes no subnormal f32 on the way, since some processors are slow with those.
#[inline(always)]
fn from_f16<S: Simd>(halves: u32x4<S>) -> f32x4<S> {
    const REBIAS: u32 = (127 - 15) << 23;
    let (magnitude, exponent) = ((halves & 0x7fff) << 13, halves & 0x7c00);
    let normal = magnitude + REBIAS;
    let subnormal = (normal + (1 << 23)).bitcast::<f32x4<S>>() - f32::from_bits(REBIAS + (1 << 23));
    let bits = exponent.simd_eq(0x7c00).select(normal + REBIAS, normal);
    (exponent.simd_eq(0).select(subnormal.to_bits(), bits) | (halves & 0x8000) << 16).bitcast()
}

#[cfg(test)]
#[test]
fn every_f16_widens_as_it_does_alone() {
    let (halves, mut got) = (Vec::from_iter(0..=u16::MAX), vec![0.0; (1 << 16) - 3]);
    let record: Vec<u32> = bytemuck::pod_collect_to_vec(&halves);
    fearless_simd::dispatch!(fearless_simd::Level::new(), simd => widen_f16(simd, &record, &mut got));
    for (half, got) in halves.into_iter().zip(got) {
        let want = half::f16::from_bits(half).to_f32();
        assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{half:x}");
    }
}
