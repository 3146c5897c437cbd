// The product for real GPUs. A workgroup stages 64 rows and 128 atoms in its memory, 16 columns at
// a time, and each of its 16 × 16 threads holds 4 rows by 8 atoms in registers.

const SIDE = 16u;
const DEPTH = 4u;

// Indexed by quad, then by row or atom, so that neighbouring threads read neighbouring banks.
var<workgroup> staged_rows: array<array<vec4f, BLOCK_ROWS>, DEPTH>;
var<workgroup> staged_atoms: array<array<vec4f, BLOCK_ATOMS>, DEPTH>;

fn rows_in(quad: u32, i: vec4u) -> mat4x4f {
    return mat4x4(
        staged_rows[quad][i.x], staged_rows[quad][i.y],
        staged_rows[quad][i.z], staged_rows[quad][i.w],
    );
}

fn atoms_in(quad: u32, i: vec4u) -> mat4x4f {
    return mat4x4(
        staged_atoms[quad][i.x], staged_atoms[quad][i.y],
        staged_atoms[quad][i.z], staged_atoms[quad][i.w],
    );
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here);
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = index % row_blocks * BLOCK_ROWS;
    let first_atom = index / row_blocks * BLOCK_ATOMS;
    if first_atom >= args.atoms {
        return;
    }

    // Four threads fetch 64 consecutive bytes of one row, and of two atoms.
    let line = thread / DEPTH;
    let depth = thread % DEPTH;
    let fetched_row = row_starts(vec4(first_row + line)).x;
    let fetched_atoms = atom_starts(first_atom + line + BLOCK_ROWS * LANES).xy;

    let own_rows = thread / SIDE * 4 + LANES;
    let low_atoms = thread % SIDE + SIDE * LANES;
    let high_atoms = low_atoms + 4 * SIDE;
    var low_sums = mat4x4f();
    var high_sums = mat4x4f();
    for (var first_quad = 0u; first_quad < quad_count(); first_quad += DEPTH) {
        let quad = min(first_quad + depth, quad_count() - 1);
        staged_rows[depth][line] = row_quad(fetched_row, quad);
        staged_atoms[depth][line] = atom_quad(fetched_atoms.x, quad);
        staged_atoms[depth][line + BLOCK_ROWS] = atom_quad(fetched_atoms.y, quad);
        workgroupBarrier();
        for (var q = 0u; q < min(DEPTH, quad_count() - first_quad); q++) {
            let block = rows_in(q, own_rows);
            low_sums = add_block(low_sums, block, transpose(atoms_in(q, low_atoms)));
            high_sums = add_block(high_sums, block, transpose(atoms_in(q, high_atoms)));
        }
        workgroupBarrier();
    }

    offer_block(first_row + own_rows.x, candidates(first_atom + low_atoms), low_sums);
    offer_block(first_row + own_rows.x, candidates(first_atom + high_atoms), high_sums);
}
