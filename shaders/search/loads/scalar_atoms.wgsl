// Loads atoms as `scalar_rows.wgsl` does rows.

alias AtomCell = Cell;
const ATOM_CELL_WORDS = CELL_WORDS;

fn atom_quad(start: u32, quad: u32) -> vec4f {
    let at = start + columns_of(quad);
    return padded(vec4(atoms[at.x], atoms[at.y], atoms[at.z], atoms[at.w]), quad);
}
