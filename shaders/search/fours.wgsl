// What the products and the screens have in common: they take rows against four atoms at a time.

const LANES = vec4(0u, 1u, 2u, 3u);

// The last row stands in for any past the end.
fn row_starts(indices: vec4u) -> vec4u {
    return (args.rows_at + min(indices, vec4(args.rows - 1)) * row_words()) / CELL_WORDS;
}

fn lane_bits(each: vec4<bool>) -> u32 {
    return dot(vec4u(each), vec4(1u, 2u, 4u, 8u));
}
