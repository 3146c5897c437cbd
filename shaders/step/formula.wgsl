// What a rule's formula is written with, besides `tensor`, `has` and `load_moment`.
//
// A formula is `rule(i, p, scale)`. For elements i to i+3, whose weights are `p` and whose columns
// multiply the learning rate by `scale`, it moves the moments and returns the new weights.

var<private> c: Coefficients;

// Unscaled, clipped, and negated under `maximize`.
fn gradient(i: u32) -> vec4f {
    return load_gradient(i) * tensor.factor;
}

// Stores a moment, and returns it before any rounding that its format calls for.
fn store_moment(slot: u32, i: u32, x: vec4f) -> vec4f {
    let moment = flush_subnormal(x);
    keep_moment(slot, i, moment);
    return moment;
}

// `x + weight_decay·p`, even where the decay is 0 and a weight infinite.
fn with_decay(x: vec4f, weight_decay: f32, p: vec4f) -> vec4f {
    return select(x, x + weight_decay * p, !is_zero(weight_decay));
}

// `p`, less the sum of `update` and its share `decay` under the column scales.
fn descend(p: vec4f, update: vec4f, decay: f32, scale: vec4f) -> vec4f {
    return p - select(update, update + (decay * scale) * p, !is_zero(decay));
}

// Most GPUs flush subnormal numbers, which would lose terms of a second moment that is barely normal.
// So a small moment is worked on at 2³² times its size, and its roots at 2¹⁶ times theirs.
fn is_small(moment: vec4f, root: vec4f) -> vec4<bool> {
    return (magnitude_bits(moment) < vec4(bitcast<u32>(0x1p-80f)))
        & (magnitude_bits(root) < vec4(bitcast<u32>(0x1p-40f)));
}

// `x·2^power` where `lifts` is set. It is done on the bits, so that no compiler can put it off.
fn lifted(x: vec4f, power: u32, lifts: vec4<bool>) -> vec4f {
    let bits = bitcast<vec4u>(x);
    return bitcast<vec4f>(select(bits, bits + (power << 23), lifts & (magnitude_bits(x) >= vec4(MIN_NORMAL))));
}

// `decay·before + share·g²`, for a moment whose root will divide `dividend`. The square neither
// overflows early nor, under a tiny eps, underflows while there is something to divide.
fn second_moment(decay: f32, before: vec4f, share: f32, given: vec4f, dividend: vec4f) -> vec4f {
    let small = is_small(before, given);
    let g = lifted(given, 16, small);
    let floor_bits = select(0u, MIN_NORMAL, bitcast<u32>(tensor.eps) < TINY_EPS_BITS);
    let least = bitcast<vec4f>(min(bitcast<vec4u>(dividend) & vec4(INFINITY), vec4(floor_bits)));
    // The share's power of two comes first, so that g·g cannot overflow. Taking the magnitude's bits
    // keeps a compiler to that order.
    let power = bitcast<u32>(share) & INFINITY;
    let rest = bitcast<f32>(bitcast<u32>(share) - power + 0x3f800000u);
    let part = bitcast<vec4f>(magnitude_bits(bitcast<f32>(power) * g));
    let square = max(magnitude_bits(part * g * rest), bitcast<vec4u>(lifted(least, 32, small)));
    let sum = decay * lifted(before, 32, small) + bitcast<vec4f>(square);
    return sum * select(vec4(1.0), vec4(0x1p-32f), small);
}

// −1, 0 or 1. A NaN stays one.
fn sign_of(x: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(x);
    let unit = select((bits & vec4(SIGN)) | vec4(0x3f800000u), vec4u(), magnitude_bits(x) == vec4u());
    return bitcast<vec4f>(select(unit, bits, is_nan(x)));
}

// A NaN stays one.
fn at_least_zero(x: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(x);
    return bitcast<vec4f>(select(bits, vec4u(), (bits >= vec4(SIGN)) & !is_nan(x)));
}
