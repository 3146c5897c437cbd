// What makes sums in f32 into true scores. `codes.wgsl` has the same names for estimates.

fn row_words() -> u32 {
    return args.width;
}

// Columns come in fours; the last four may be padded with zeros.
fn quad_count() -> u32 {
    return (args.width + 3) / 4;
}

// What turns four atoms' sums into scores, beyond their bias: whether they are cosines.
alias Finish = bool;

fn finish_of(i: vec4u, is_present: bool) -> Finish {
    return is_present & (args.metric == COSINE);
}

// The bits of a row's scores.
fn scores_of(row: u32, is_cosine: Finish, bias: vec4u, dots: Dots) -> vec4u {
    var sums = dots;
    if is_cosine {
        sums = clamped(dots);
    }
    return bitcast<vec4u>(sums + bitcast<vec4f>(bias));
}

// To between −1 and 1. A NaN stays as it is.
fn clamped(x: vec4f) -> vec4f {
    const ONE = 0x3f800000u;
    let bits = bitcast<vec4u>(x);
    let is_beyond = magnitude_bits(x) - ONE <= vec4(INFINITY - ONE);
    return bitcast<vec4f>(select(bits, (bits & vec4(SIGN)) | vec4(ONE), is_beyond));
}
