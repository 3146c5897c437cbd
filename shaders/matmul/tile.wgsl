// What a matrix product gives the kernels of `product`: a block of one share of one matrix.

@group(0) @binding(1) var<storage, read> rows: array<RowCell>;
@group(0) @binding(2) var<storage, read> atoms: array<AtomCell>;
@group(0) @binding(3) var<storage, read_write> c: array<f32>;

const LANES = vec4(0u, 1u, 2u, 3u);

// Where the share starts in each operand, and its number of terms.
struct Share { a: u32, b: u32, c: u32, terms: u32 }

var<private> share: Share;

// What a barrier may depend on, which a private variable is not.
struct Scored { count: u32, quads: u32, block: u32 }

fn find_scored(workgroup: u32) -> Scored {
    let blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS * ((args.atoms + BLOCK_ATOMS - 1) / BLOCK_ATOMS);
    let index = workgroup / blocks;
    let matrix = index / args.shares;
    let first = index % args.shares * args.share_terms;
    let terms = min(args.share_terms, args.terms - first);
    share = Share(
        args.a_at + matrix * args.a_matrix + first * args.a_term,
        args.b_at + matrix * args.b_matrix + first * args.b_term,
        args.c_at + index * args.c_matrix,
        terms,
    );
    return Scored(select(0u, args.atoms, matrix < args.matrices), (terms + 3) / 4, workgroup % blocks);
}

fn is_idle(first_row: u32) -> bool {
    return false;
}

fn scored_rows(indices: vec4u) -> vec4u {
    return indices;
}

// The last row or atom stands in for any past the end.
fn row_starts(indices: vec4u) -> vec4u {
    return (share.a + min(indices, vec4(args.rows - 1)) * args.a_row) / cell_words(ROW_LOADS);
}

fn atom_starts(scored: Scored, indices: vec4u) -> vec4u {
    return (share.b + min(indices, vec4(args.atoms - 1)) * args.b_atom) / cell_words(ATOM_LOADS);
}

fn describe(scored: Scored, indices: vec4u) -> vec4u {
    return indices;
}

fn offer(row: u32, four: vec4u, sums: Dots) {
    let count = select(0u, dot(vec4u(four < vec4(args.atoms)), vec4(1u)), row < args.rows);
    for (var lane = 0u; lane < count; lane++) {
        put(share.c + row * args.c_row + four[lane] * args.c_atom, sums[lane]);
    }
}

fn offer_block(own_rows: vec4u, four: vec4u, sums: Block) {
    offer(own_rows.x, four, sums[0]);
    offer(own_rows.y, four, sums[1]);
    offer(own_rows.z, four, sums[2]);
    offer(own_rows.w, four, sums[3]);
}
