// What the product kernels have in common: their inputs, and how a score reaches its row's list.
// `vector.wgsl` or `scalar.wgsl` supplies `row_quad` and `atom_quad`.

@group(0) @binding(0) var<uniform> args: SearchArgs;
@group(0) @binding(3) var<storage, read> rows: array<Cell>;
@group(0) @binding(4) var<storage, read> atoms: array<Cell>;
@group(0) @binding(5) var<storage, read> bias: array<f32>;
@group(0) @binding(6) var<storage, read> mask: array<u32>;

const LANES = vec4(0u, 1u, 2u, 3u);

// Columns come in fours; the last four may be padded with zeros.
fn quad_count() -> u32 {
    return (args.width + 3) / 4;
}

// Indices past the tile's edge repeat its last row or atom, whose scores `offer` then ignores.
fn row_starts(indices: vec4u) -> vec4u {
    return (args.rows_at + min(indices, vec4(args.rows - 1)) * args.width) / CELL_WORDS;
}

fn atom_starts(indices: vec4u) -> vec4u {
    return (args.atoms_at + min(indices, vec4(args.atoms - 1)) * args.width) / CELL_WORDS;
}

fn four_rows(starts: vec4u, quad: u32) -> mat4x4f {
    return mat4x4(
        row_quad(starts.x, quad), row_quad(starts.y, quad),
        row_quad(starts.z, quad), row_quad(starts.w, quad),
    );
}

fn four_atoms(starts: vec4u, quad: u32) -> mat4x4f {
    return mat4x4(
        atom_quad(starts.x, quad), atom_quad(starts.y, quad),
        atom_quad(starts.z, quad), atom_quad(starts.w, quad),
    );
}

// Written out, not as a matrix product, so that each term is one fused multiply-add.
fn add_row(sums: vec4f, row: vec4f, columns: mat4x4f) -> vec4f {
    return sums + row.x * columns[0] + row.y * columns[1] + row.z * columns[2] + row.w * columns[3];
}

// Adds four columns' terms to the scores of four rows against four atoms.
fn add_block(sums: mat4x4f, block: mat4x4f, columns: mat4x4f) -> mat4x4f {
    return mat4x4(
        add_row(sums[0], block[0], columns),
        add_row(sums[1], block[1], columns),
        add_row(sums[2], block[2], columns),
        add_row(sums[3], block[3], columns),
    );
}

// Four of the tile's atoms.
struct Candidates {
    indices: vec4u,
    bias: vec4f,
    // 1 for each that may be chosen.
    allowed: vec4u,
}

fn candidates(indices: vec4u) -> Candidates {
    let i = min(indices, vec4(args.atoms - 1));
    var offsets = vec4f();
    var allowed = indices == i;
    if args.bias_at != ABSENT {
        let at = args.bias_at + i;
        offsets = vec4(bias[at.x], bias[at.y], bias[at.z], bias[at.w]);
    }
    if args.mask_at != ABSENT {
        let at = args.mask_at + i;
        allowed &= vec4(mask[at.x], mask[at.y], mask[at.z], mask[at.w]) == vec4u();
    }
    return Candidates(indices, offsets, vec4u(allowed));
}

// Appends to a row's list those of four atoms that beat its floor.
fn offer(row: u32, four: Candidates, dots: vec4f) {
    if row >= args.rows {
        return;
    }
    let scores = dots + four.bias;
    let winners = keys_of(scores, args.by_magnitude) * four.allowed > vec4(states[row].floor);
    for (var left = dot(vec4u(winners), vec4(1u, 2u, 4u, 8u)); left != 0; left &= left - 1) {
        let lane = firstTrailingBit(left);
        let entry = Entry(bitcast<u32>(scores[lane]), args.first_atom + four.indices[lane]);
        if args.later_page != 0 {
            let ceiling = vec2(states[row].ceiling_key, ~states[row].ceiling_atom);
            if !outranks(ceiling, rank_of(entry, args.by_magnitude)) {
                continue;
            }
        }
        entries[row * args.capacity + atomicAdd(&states[row].count, 1u)] = entry;
    }
}

fn offer_block(first_row: u32, four: Candidates, sums: mat4x4f) {
    offer(first_row, four, sums[0]);
    offer(first_row + 1, four, sums[1]);
    offer(first_row + 2, four, sums[2]);
    offer(first_row + 3, four, sums[3]);
}
