// Numbers in other forms than f32, as `src/numbers/packing.rs` defines them. It is all done on the bits,
// since WGSL's own conversions may do anything with infinities and subnormals.

fn from_fixed(sums: vec4u) -> vec4f {
    let bits = bitcast<vec4u>(vec4f(bitcast<vec4i>(sums)));
    return bitcast<vec4f>(select(bits, vec4(INFINITY), sums == vec4(SIGN)));
}

fn split_halves(words: vec2u) -> vec4u {
    return (words.xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);
}

fn join_halves(halves: vec4u) -> vec2u {
    return halves.xz | (halves.yw << vec2(16u));
}

fn from_halves(packing: u32, halves: vec4u) -> vec4f {
    if packing != F16 {
        return bitcast<vec4f>(halves << vec4(16u));
    }
    let magnitude = halves & vec4(0x7fffu);
    let rebias = select(vec4(112u << 23), vec4(224u << 23), magnitude >= vec4(0x7c00u));
    let subnormal = bitcast<vec4u>(vec4f(magnitude) * 0x1p-24f);
    let bits = select((magnitude << vec4(13u)) + rebias, subnormal, magnitude < vec4(0x400u));
    return bitcast<vec4f>(bits | ((halves ^ magnitude) << vec4(16u)));
}

// Rounds to the nearest, and a tie to even.
fn to_halves(packing: u32, x: vec4f) -> vec4u {
    let bits = magnitude_bits(x);
    var halves = (bits + 0x7fff + ((bits >> vec4(16u)) & vec4(1u))) >> vec4(16u);
    if packing == F16 {
        let normal = (bits - (112u << 23) + 0xfff + ((bits >> vec4(13u)) & vec4(1u))) >> vec4(13u);
        let subnormal = vec4u(round(bitcast<vec4f>(min(bits, vec4(113u << 23))) * 0x1p24f));
        halves = select(min(normal, vec4(0x7c00u)), subnormal, bits < vec4(113u << 23));
    }
    return select(halves, vec4(0x7fffu), is_nan(x)) | ((bitcast<vec4u>(x) ^ bits) >> vec4(16u));
}

// Rounds to bf16 by adding 16 bits of noise.
fn dithered(x: vec4f, noise: vec4u) -> vec4u {
    return select(bitcast<vec4u>(x) + noise, vec4(MAGNITUDE), is_nan(x)) >> vec4(16u);
}

// The low bits of a position that its code drops, and the last code.
fn code_range(packing: u32) -> vec2u {
    return select(vec2(5u, 255u), vec2(6u, 127u), packing == SIGNED_BYTES);
}

// Folds four of a block's bf16 numbers into the largest magnitudes so far.
fn larger(top: vec4u, halves: vec4u) -> vec4u {
    return max(top, halves & vec4(0x7fffu));
}

fn top_of(top: vec4u) -> u32 {
    let largest = min(max(max(top.x, top.y), max(top.z, top.w)), 0x8000 - TOP_STEP);
    return (largest + TOP_STEP - 1) / TOP_STEP * TOP_STEP;
}

fn to_bytes(packing: u32, halves: vec4u, top: u32, noise: vec4u) -> u32 {
    let range = code_range(packing);
    let below = top - min(halves & vec4(0x7fffu), vec4(top));
    let position = min(4 * below, below + 3 * KNEE) + ((noise % TOP_STEP) >> vec4(6 - range.x));
    let codes = min(position >> range.xxxx, range.yyyy) | ((halves >> vec4(8u)) & vec4(255 - range.y));
    return codes.x | (codes.y << 8) | (codes.z << 16) | (codes.w << 24);
}

fn from_bytes(packing: u32, word: u32, top: u32) -> vec4f {
    let range = code_range(packing);
    let bytes = (vec4(word) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
    let codes = bytes & range.yyyy;
    let position = codes << range.xxxx;
    let below = max(position / 4, max(position, vec4(3 * KNEE)) - 3 * KNEE);
    let zero = (codes == range.yyyy) & vec4(packing == SIGNED_BYTES);
    let magnitude = select(top - min(below, vec4(top)), vec4u(), zero);
    return bitcast<vec4f>((magnitude << vec4(16u)) | ((bytes ^ codes) << vec4(24u)));
}
