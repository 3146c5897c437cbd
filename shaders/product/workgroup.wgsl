// The product for real GPUs. A workgroup stages 16 to 128 rows and 128 atoms in its memory, a few
// columns at a time, and each of its threads holds 4 or 8 rows by 8 atoms in registers.
//
// `search/tile.wgsl` or `matmul/tile.wgsl` says what is multiplied, and takes the sums.

// Threads side by side along the atoms, and one above another along the rows.
const ACROSS = 16u;
const DOWN = THREADS / ACROSS;
const TALL = BLOCK_ROWS == 8 * DOWN;
// The quads that are staged together, and the atoms that each thread fetches.
const DEPTH = THREADS / BLOCK_ROWS;
const FETCHES = BLOCK_ATOMS / BLOCK_ROWS;

// Indexed by quad, then by `swizzled` row or atom.
var<workgroup> staged_rows: array<array<Quad, BLOCK_ROWS>, DEPTH>;
var<workgroup> staged_atoms: array<array<Quad, BLOCK_ATOMS>, DEPTH>;

// Neighbouring threads store a line's quads, which would all fall in the same banks. This spreads
// them as padding would, where the smallest devices have no room for any.
fn swizzled(depth: u32, line: u32) -> u32 {
    return line ^ (depth * (8 / DEPTH));
}

fn stage_atoms(depth: u32, line: u32, four: Quads) {
    let at = swizzled(depth, line);
    staged_atoms[depth][at] = four[0];
    if FETCHES > 1 {
        staged_atoms[depth][at + BLOCK_ROWS] = four[1];
    }
    if FETCHES > 2 {
        staged_atoms[depth][at + 2 * BLOCK_ROWS] = four[2];
        staged_atoms[depth][at + 3 * BLOCK_ROWS] = four[3];
    }
}

// Here and below, the remainder changes nothing. It lets a compiler drop the bounds checks.
fn atoms_in(depth: u32, own: u32, first: u32) -> Quads {
    let i = swizzled(depth, own) % ACROSS + first + ACROSS * LANES;
    return Quads(
        staged_atoms[depth][i.x], staged_atoms[depth][i.y],
        staged_atoms[depth][i.z], staged_atoms[depth][i.w],
    );
}

// Of four rows, against a thread's low and high four atoms.
struct Sums { low: Block, high: Block }

// Rows are loaded one at a time, or else a tall block would not fit Apple's registers.
fn add_rows(sums: Sums, depth: u32, own: u32, first: u32, low: Quads, high: Quads) -> Sums {
    // Rows that are 8 or more apart share one swizzle.
    let at = swizzled(depth, own) % max(DOWN, 8u) + first;
    let i = select(at + DOWN * LANES, vec4(at) ^ (DOWN * LANES), DOWN < 8);
    var next = sums;
    var row = staged_rows[depth][i.x];
    next.low[0] = add_row(sums.low[0], row, low);
    next.high[0] = add_row(sums.high[0], row, high);
    row = staged_rows[depth][i.y];
    next.low[1] = add_row(sums.low[1], row, low);
    next.high[1] = add_row(sums.high[1], row, high);
    row = staged_rows[depth][i.z];
    next.low[2] = add_row(sums.low[2], row, low);
    next.high[2] = add_row(sums.high[2], row, high);
    row = staged_rows[depth][i.w];
    next.low[3] = add_row(sums.low[3], row, low);
    next.high[3] = add_row(sums.high[3], row, high);
    return next;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let scored = find_scored(workgroup_index(here.id, here.grid));
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = scored.block % row_blocks * BLOCK_ROWS;
    let first_atom = scored.block / row_blocks * BLOCK_ATOMS;
    if first_atom >= scored.count || is_idle(first_row) {
        return;
    }

    // DEPTH threads fetch consecutive quads of one row, and of up to eight atoms.
    let line = thread / DEPTH;
    let depth = thread % DEPTH;
    let fetched_row = row_starts(scored_rows(vec4(first_row + line))).x;
    let fetched_atoms = atom_starts(scored, first_atom + line + BLOCK_ROWS * LANES);
    let more_atoms = atom_starts(scored, first_atom + line + BLOCK_ROWS * (4 + LANES));

    let own_row = thread / ACROSS;
    let own_atom = thread % ACROSS;
    var upper = Sums();
    var lower = Sums();
    for (var first_quad = 0u; first_quad < scored.quads; first_quad += DEPTH) {
        let quad = min(first_quad + depth, scored.quads - 1);
        let row = row_quad(fetched_row, quad);
        let four = four_atoms(fetched_atoms, quad);
        if FETCHES > 4 {
            stage_atoms(depth, line + 4 * BLOCK_ROWS, four_atoms(more_atoms, quad));
        }
        stage_atoms(depth, line, four);
        staged_rows[depth][swizzled(depth, line)] = row;
        workgroupBarrier();
        for (var q = 0u; q < min(DEPTH, scored.quads - first_quad); q++) {
            let low = turned(atoms_in(q, own_atom, 0u));
            let high = turned(atoms_in(q, own_atom, 4 * ACROSS));
            upper = add_rows(upper, q, own_row, 0u, low, high);
            if TALL {
                lower = add_rows(lower, q, own_row, 4 * DOWN, low, high);
            }
        }
        workgroupBarrier();
    }

    let own_rows = first_row + own_row + DOWN * LANES;
    let low = describe(scored, first_atom + own_atom + ACROSS * LANES);
    offer_block(own_rows, low, upper.low);
    if TALL {
        offer_block(own_rows + 4 * DOWN, low, lower.low);
    }
    let high = describe(scored, first_atom + own_atom + ACROSS * (4 + LANES));
    offer_block(own_rows, high, upper.high);
    if TALL {
        offer_block(own_rows + 4 * DOWN, high, lower.high);
    }
}
