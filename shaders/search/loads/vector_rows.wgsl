// Loads of 16 bytes, where the width and both offsets are multiples of 4.

alias Cell = vec4f;
const CELL_WORDS = 4u;

fn row_quad(start: u32, quad: u32) -> vec4f {
    return rows[start + quad];
}
