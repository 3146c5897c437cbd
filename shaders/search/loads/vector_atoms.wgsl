// Loads atoms as `vector_rows.wgsl` does rows.

fn atom_quad(start: u32, quad: u32) -> vec4f {
    return atoms[start + quad];
}
