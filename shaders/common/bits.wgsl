// Compilers may assume that NaN and infinity never occur, so they are recognised by their bits.

const SIGN = 0x80000000u;
const MAGNITUDE = 0x7fffffffu;
const INFINITY = 0x7f800000u;
const MIN_NORMAL = 0x00800000u;

fn magnitude_bits(x: vec4f) -> vec4u {
    return bitcast<vec4u>(x) & vec4(MAGNITUDE);
}

fn is_nan(x: vec4f) -> vec4<bool> {
    return magnitude_bits(x) > vec4(INFINITY);
}

fn is_zero(x: f32) -> bool {
    return (bitcast<u32>(x) & MAGNITUDE) == 0;
}

// `x > 0`, which a NaN is not.
fn is_positive(x: f32) -> bool {
    return bitcast<u32>(x) - 1 < INFINITY;
}

fn flush_subnormal(x: vec4f) -> vec4f {
    return bitcast<vec4f>(select(bitcast<vec4u>(x), vec4u(), magnitude_bits(x) < vec4(MIN_NORMAL)));
}
