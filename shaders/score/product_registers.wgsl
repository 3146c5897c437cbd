// The product for software adapters: each thread holds 16 or 32 rows by 4 atoms in registers.
// All threads of a workgroup read the same rows, which a CPU loads once and broadcasts.

// The sums of sixteen rows. A loop over an array would keep them in memory.
struct Sixteen { a: mat4x4f, b: mat4x4f, c: mat4x4f, d: mat4x4f }

fn add_sixteen(sums: Sixteen, first_row: u32, quad: u32, columns: mat4x4f) -> Sixteen {
    return Sixteen(
        add_block(sums.a, four_rows(row_starts(first_row + LANES), quad), columns),
        add_block(sums.b, four_rows(row_starts(first_row + 4 + LANES), quad), columns),
        add_block(sums.c, four_rows(row_starts(first_row + 8 + LANES), quad), columns),
        add_block(sums.d, four_rows(row_starts(first_row + 12 + LANES), quad), columns),
    );
}

fn offer_sixteen(first_row: u32, four: Candidates, sums: Sixteen) {
    offer_block(first_row, four, sums.a);
    offer_block(first_row + 4, four, sums.b);
    offer_block(first_row + 8, four, sums.c);
    offer_block(first_row + 12, four, sums.d);
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here);
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = index % row_blocks * BLOCK_ROWS;
    let indices = index / row_blocks * BLOCK_ATOMS + 4 * thread + LANES;
    if indices.x >= args.atoms {
        return;
    }

    let own_atoms = atom_starts(indices);
    var upper = Sixteen();
    var lower = Sixteen();
    for (var quad = 0u; quad < quad_count(); quad++) {
        let columns = transpose(four_atoms(own_atoms, quad));
        upper = add_sixteen(upper, first_row, quad, columns);
        if BLOCK_ROWS > 16 {
            lower = add_sixteen(lower, first_row + 16, quad, columns);
        }
    }

    let four = candidates(indices);
    offer_sixteen(first_row, four, upper);
    if BLOCK_ROWS > 16 {
        offer_sixteen(first_row + 16, four, lower);
    }
}
