// The product for real GPUs. A workgroup stages 64 or 128 rows and 128 atoms in its memory, a few
// columns at a time, and each of its 16 × 16 threads holds 4 or 8 rows by 8 atoms in registers.

const SIDE = 16u;
const TALL = BLOCK_ROWS == 8 * SIDE;
// The quads that are staged together.
const DEPTH = THREADS / BLOCK_ROWS;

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

// Of four rows, against a thread's low and high four atoms.
struct Sums { low: mat4x4f, high: mat4x4f }

fn add_blocks(sums: Sums, block: mat4x4f, low: mat4x4f, high: mat4x4f) -> Sums {
    return Sums(add_block(sums.low, block, low), add_block(sums.high, block, high));
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = index % row_blocks * BLOCK_ROWS;
    let first_atom = index / row_blocks * BLOCK_ATOMS;
    if first_atom >= args.atoms {
        return;
    }

    // DEPTH threads fetch consecutive quads of one row, and of one or two atoms.
    let line = thread / DEPTH;
    let depth = thread % DEPTH;
    let fetched_row = row_starts(vec4(first_row + line)).x;
    let fetched_atoms = atom_starts(first_atom + line + BLOCK_ROWS * LANES).xy;

    let upper_rows = thread / SIDE * 4 + LANES;
    let lower_rows = upper_rows + 4 * SIDE;
    let low_atoms = thread % SIDE + SIDE * LANES;
    let high_atoms = low_atoms + 4 * SIDE;
    var upper = Sums();
    var lower = Sums();
    for (var first_quad = 0u; first_quad < quad_count(); first_quad += DEPTH) {
        let quad = min(first_quad + depth, quad_count() - 1);
        staged_rows[depth][line] = row_quad(fetched_row, quad);
        staged_atoms[depth][line] = atom_quad(fetched_atoms.x, quad);
        if !TALL {
            staged_atoms[depth][line + BLOCK_ROWS] = atom_quad(fetched_atoms.y, quad);
        }
        workgroupBarrier();
        for (var q = 0u; q < min(DEPTH, quad_count() - first_quad); q++) {
            let low = transpose(atoms_in(q, low_atoms));
            let high = transpose(atoms_in(q, high_atoms));
            upper = add_blocks(upper, rows_in(q, upper_rows), low, high);
            if TALL {
                lower = add_blocks(lower, rows_in(q, lower_rows), low, high);
            }
        }
        workgroupBarrier();
    }

    let low = candidates(first_atom + low_atoms);
    let high = candidates(first_atom + high_atoms);
    offer_block(first_row + upper_rows.x, low, upper.low);
    offer_block(first_row + upper_rows.x, high, upper.high);
    if TALL {
        offer_block(first_row + lower_rows.x, low, lower.low);
        offer_block(first_row + lower_rows.x, high, lower.high);
    }
}
