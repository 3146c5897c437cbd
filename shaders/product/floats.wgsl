// A product's arithmetic in f32. `search/codes.wgsl` has the same names for estimates.

// Some columns of one vector, and of four.
alias Quad = vec4f;
alias Quads = mat4x4f;
// The sums of one row with four atoms, and of four rows.
alias Dots = vec4f;
alias Block = mat4x4f;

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
