// A matrix product's loads, as `Loads` in `src/backend/wgpu/product.rs` describes them.
//
// A cell is a number or a vector. `vec4f` takes either, so that every branch is valid for both.

fn cell_words(loads: u32) -> u32 {
    return select(1u, 4u, loads == ALONG || loads == ACROSS_FOUR);
}

fn terms_of(quad: u32) -> vec4u {
    return min(4 * quad + LANES, vec4(share.terms - 1));
}

fn firsts(w: vec4f, x: vec4f, y: vec4f, z: vec4f) -> vec4f {
    return vec4(w.x, x.x, y.x, z.x);
}

fn padded(values: vec4f, quad: u32) -> vec4f {
    return select(vec4f(), values, 4 * quad + LANES < vec4(share.terms));
}

fn row_quad(start: u32, quad: u32) -> Quad {
    if ROW_LOADS == ALONG {
        return vec4f(rows[start + quad]);
    }
    let at = start + terms_of(quad) * args.a_term;
    return padded(firsts(vec4f(rows[at.x]), vec4f(rows[at.y]), vec4f(rows[at.z]), vec4f(rows[at.w])), quad);
}

fn four_rows(starts: vec4u, quad: u32) -> Quads {
    if ROW_LOADS == ACROSS_FOUR {
        let at = starts.x + (4 * quad + LANES) * (args.a_term / 4);
        return turned(Quads(vec4f(rows[at.x]), vec4f(rows[at.y]), vec4f(rows[at.z]), vec4f(rows[at.w])));
    }
    return Quads(row_quad(starts.x, quad), row_quad(starts.y, quad), row_quad(starts.z, quad), row_quad(starts.w, quad));
}

fn atom_quad(start: u32, quad: u32) -> Quad {
    if ATOM_LOADS == ALONG {
        return vec4f(atoms[start + quad]);
    }
    let at = start + terms_of(quad) * args.b_term;
    return padded(firsts(vec4f(atoms[at.x]), vec4f(atoms[at.y]), vec4f(atoms[at.z]), vec4f(atoms[at.w])), quad);
}

fn four_atoms(starts: vec4u, quad: u32) -> Quads {
    if ATOM_LOADS == ACROSS_FOUR {
        let at = starts.x + (4 * quad + LANES) * (args.b_term / 4);
        return turned(Quads(vec4f(atoms[at.x]), vec4f(atoms[at.y]), vec4f(atoms[at.z]), vec4f(atoms[at.w])));
    }
    return Quads(atom_quad(starts.x, quad), atom_quad(starts.y, quad), atom_quad(starts.z, quad), atom_quad(starts.w, quad));
}
