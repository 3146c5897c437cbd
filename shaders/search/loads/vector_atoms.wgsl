// Loads atoms as `vector_rows.wgsl` does rows.

alias AtomCell = Cell;
const ATOM_CELL_WORDS = CELL_WORDS;

fn atom_quad(start: u32, quad: u32) -> vec4f {
    return atoms[start + quad];
}
