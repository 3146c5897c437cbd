// Loads atoms that are stored as halves, 8 bytes at a time. Their records are padded for that.

alias AtomCell = vec2u;
const ATOM_CELL_WORDS = 2u;

fn atom_quad(start: u32, quad: u32) -> vec4f {
    return widened(atoms[start + quad], atoms[start + args.record_words / 2 - 1]);
}
