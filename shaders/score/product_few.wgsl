// The product for a few rows, which is bound by reading the atoms and so spreads over those.
// A team of threads takes 4 rows by 4 atoms, its members reading neighbouring columns.

var<workgroup> partial_sums: array<mat4x4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = index % row_blocks * BLOCK_ROWS;
    let indices = index / row_blocks * BLOCK_ATOMS + thread / TEAM * 4 + LANES;
    let member = thread % TEAM;

    let own_rows = row_starts(first_row + LANES);
    let own_atoms = atom_starts(indices);
    var sums = mat4x4f();
    for (var quad = member; quad < quad_count(); quad += TEAM) {
        sums = add_block(sums, four_rows(own_rows, quad), transpose(four_atoms(own_atoms, quad)));
    }

    if TEAM > 1 {
        partial_sums[thread] = sums;
        workgroupBarrier();
    }
    if member == 0 {
        for (var other = 1u; other < TEAM; other++) {
            sums += partial_sums[thread + other];
        }
        offer_block(first_row, candidates(indices), sums);
    }
}
