// The arithmetic of true scores. `codes.wgsl` has the same names for estimates.

// Some columns of one vector, and of four.
alias Quad = vec4f;
alias Quads = mat4x4f;
// The sums of one row with four atoms, and of four rows.
alias Dots = vec4f;
alias Block = mat4x4f;

fn row_words() -> u32 {
    return args.width;
}

// Columns come in fours; the last four may be padded with zeros.
fn quad_count() -> u32 {
    return (args.width + 3) / 4;
}

fn turned(four: Quads) -> Quads {
    return transpose(four);
}

// Distances are negated, so that more is always better.
fn less_squares(sums: Dots, differences: vec4f) -> Dots {
    return sums - differences * differences;
}

// Written out, not as a matrix product, so that each term is one fused multiply-add.
fn add_row(sums: Dots, row: Quad, columns: Quads) -> Dots {
    if IS_DISTANCE != 0 {
        // One column after another, or else a tall block would not fit Apple's registers.
        let partial = less_squares(less_squares(sums, columns[0] - row.x), columns[1] - row.y);
        return less_squares(less_squares(partial, columns[2] - row.z), columns[3] - row.w);
    }
    return sums + row.x * columns[0] + row.y * columns[1] + row.z * columns[2] + row.w * columns[3];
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
