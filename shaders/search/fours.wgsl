// What the products and the screen have in common: they take rows against four atoms at a time.

const LANES = vec4(0u, 1u, 2u, 3u);

// The last row stands in for any past the end.
fn row_starts(indices: vec4u) -> vec4u {
    return (args.rows_at + min(indices, vec4(args.rows - 1)) * args.width) / CELL_WORDS;
}

// Written out, not as a matrix product, so that each term is one fused multiply-add.
fn add_row(sums: vec4f, row: vec4f, columns: mat4x4f) -> vec4f {
    if IS_DISTANCE != 0 {
        // Negated, so that more is always better.
        let d = mat4x4(columns[0] - row.x, columns[1] - row.y, columns[2] - row.z, columns[3] - row.w);
        return sums - d[0] * d[0] - d[1] * d[1] - d[2] * d[2] - d[3] * d[3];
    }
    return sums + row.x * columns[0] + row.y * columns[1] + row.z * columns[2] + row.w * columns[3];
}

fn lane_bits(each: vec4<bool>) -> u32 {
    return dot(vec4u(each), vec4(1u, 2u, 4u, 8u));
}
