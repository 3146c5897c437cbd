// The product for software adapters: each thread holds 16 rows by 4 atoms in registers.
// All threads of a workgroup read the same rows, which a CPU loads once and broadcasts.

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let scored = find_scored(workgroup_index(here.id, here.grid));
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = scored.block % row_blocks * BLOCK_ROWS;
    let indices = scored.block / row_blocks * BLOCK_ATOMS + 4 * thread + LANES;
    if indices.x >= scored.count || is_idle(first_row) {
        return;
    }

    let own_atoms = atom_starts(scored, indices);
    let rows_0 = row_starts(scored_rows(first_row + LANES));
    let rows_1 = row_starts(scored_rows(first_row + 4 + LANES));
    let rows_2 = row_starts(scored_rows(first_row + 8 + LANES));
    let rows_3 = row_starts(scored_rows(first_row + 12 + LANES));
    var sums_0 = Block();
    var sums_1 = Block();
    var sums_2 = Block();
    var sums_3 = Block();
    for (var quad = 0u; quad < scored.quads; quad++) {
        // Each load is a branch on lavapipe, which would spill any product that came before it.
        let columns = turned(four_atoms(own_atoms, quad));
        let four_0 = four_rows(rows_0, quad);
        let four_1 = four_rows(rows_1, quad);
        let four_2 = four_rows(rows_2, quad);
        let four_3 = four_rows(rows_3, quad);
        sums_0 = add_block(sums_0, four_0, columns);
        sums_1 = add_block(sums_1, four_1, columns);
        sums_2 = add_block(sums_2, four_2, columns);
        sums_3 = add_block(sums_3, four_3, columns);
    }

    let four = describe(scored, indices);
    offer_block(first_row + LANES, four, sums_0);
    offer_block(first_row + 4 + LANES, four, sums_1);
    offer_block(first_row + 8 + LANES, four, sums_2);
    offer_block(first_row + 12 + LANES, four, sums_3);
}
