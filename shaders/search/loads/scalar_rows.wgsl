// Loads of 4 bytes, for any width and offset.

alias Cell = f32;
const CELL_WORDS = 1u;

fn columns_of(quad: u32) -> vec4u {
    return min(4 * quad + LANES, vec4(args.width - 1));
}

fn padded(values: vec4f, quad: u32) -> vec4f {
    return select(vec4f(), values, 4 * quad + LANES < vec4(args.width));
}

fn row_quad(start: u32, quad: u32) -> vec4f {
    let at = start + columns_of(quad);
    return padded(vec4(rows[at.x], rows[at.y], rows[at.z], rows[at.w]), quad);
}
