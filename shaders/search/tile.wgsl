// What a search gives the kernels of `product`: the tile that they score. `scores.wgsl` and the files
// of `loads` say how it is read, or else `codes.wgsl` does.
//
// No branch or loop in a product may depend on the arguments alone. For such a shader lavapipe 22.3
// may compile a special version at every dispatch, and leak it.

@group(0) @binding(0) var<uniform> args: ProductArgs;
@group(0) @binding(1) var<storage, read> rows: array<Cell>;
@group(0) @binding(2) var<storage, read> atoms: array<AtomCell>;
// A list of the subset's atoms, perhaps after counts of them. The arguments say where. For a retry it
// is the screening, which lists rows.
@group(0) @binding(3) var<storage, read> subset: array<u32>;

// The tile's atoms that are scored: all of them, or those of the subset. Workgroups are laid over
// these, and any past the last have nothing to do.
struct Scored {
    // How many were scored before the tile, and how many are in it.
    before: u32,
    count: u32,
    quads: u32,
    // Which of the tile's blocks the workgroup takes.
    block: u32,
}

fn find_scored(workgroup: u32) -> Scored {
    let counted = vec2(subset[args.before_at], subset[args.after_at]);
    let before = select(vec2(args.before, args.after), counted, args.is_counted != 0);
    let count = before.y - before.x;
    return Scored(before.x, count, select(0u, quad_count(), count > 0), workgroup);
}

// Which of the tile's atoms these are. Indices past the end repeat the last, and `offer` ignores them.
fn scored_atoms(scored: Scored, indices: vec4u) -> vec4u {
    let i = min(indices, vec4(scored.count - 1));
    if scored.count == args.atoms {
        return i;
    }
    let at = args.list_at + scored.before + i;
    return vec4(subset[at.x], subset[at.y], subset[at.z], subset[at.w]) - args.first_atom;
}

// The rows that are scored: all of them, or those that the screen could not certify.
fn row_count() -> u32 {
    if IS_RETRY != 0 {
        return subset[LISTED];
    }
    return args.rows;
}

// Which of the tile's rows these are.
fn scored_rows(indices: vec4u) -> vec4u {
    if IS_RETRY == 0 {
        return indices;
    }
    let at = LIST + min(indices, vec4(row_count() - 1));
    return vec4(subset[at.x], subset[at.y], subset[at.z], subset[at.w]);
}

fn is_idle(first_row: u32) -> bool {
    return IS_RETRY != 0 && first_row >= row_count();
}

fn atom_starts(scored: Scored, indices: vec4u) -> vec4u {
    return (args.atoms_at + scored_atoms(scored, indices) * args.record_words) / ATOM_CELL_WORDS;
}

fn four_atoms(starts: vec4u, quad: u32) -> Quads {
    return Quads(
        atom_quad(starts.x, quad), atom_quad(starts.y, quad),
        atom_quad(starts.z, quad), atom_quad(starts.w, quad),
    );
}

fn four_rows(starts: vec4u, quad: u32) -> Quads {
    return Quads(
        row_quad(starts.x, quad), row_quad(starts.y, quad),
        row_quad(starts.z, quad), row_quad(starts.w, quad),
    );
}
