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
