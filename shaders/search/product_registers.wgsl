// The product for software adapters: each thread holds 16 rows by 4 atoms in registers.
// All threads of a workgroup read the same rows, which a CPU loads once and broadcasts.

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = index % row_blocks * BLOCK_ROWS;
    let indices = index / row_blocks * BLOCK_ATOMS + 4 * thread + LANES;
    let scored = find_scored();
    if indices.x >= scored.count {
        return;
    }

    let own_atoms = atom_starts(scored, indices);
    let rows_0 = row_starts(first_row + LANES);
    let rows_1 = row_starts(first_row + 4 + LANES);
    let rows_2 = row_starts(first_row + 8 + LANES);
    let rows_3 = row_starts(first_row + 12 + LANES);
    var sums_0 = mat4x4f();
    var sums_1 = mat4x4f();
    var sums_2 = mat4x4f();
    var sums_3 = mat4x4f();
    for (var quad = 0u; quad < scored.quads; quad++) {
        let columns = transpose(four_atoms(own_atoms, quad));
        sums_0 = add_block(sums_0, rows_0, quad, columns);
        sums_1 = add_block(sums_1, rows_1, quad, columns);
        sums_2 = add_block(sums_2, rows_2, quad, columns);
        sums_3 = add_block(sums_3, rows_3, quad, columns);
    }

    let four = describe(scored, indices);
    offer_block(first_row + LANES, four, sums_0);
    offer_block(first_row + 4 + LANES, four, sums_1);
    offer_block(first_row + 8 + LANES, four, sums_2);
    offer_block(first_row + 12 + LANES, four, sums_3);
}
