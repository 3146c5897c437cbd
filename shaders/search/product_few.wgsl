// The product for a few rows, which is bound by reading the atoms and so spreads over those.
// A team of threads takes 4 rows by 4 atoms, its members reading neighbouring columns.

var<workgroup> partial_sums: array<mat4x4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let scored = find_scored(workgroup_index(here.id, here.grid));
    let row_blocks = (args.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    let first_row = scored.block % row_blocks * BLOCK_ROWS;
    let first_atom = scored.block / row_blocks * BLOCK_ATOMS;
    if first_atom >= scored.count {
        return;
    }
    let indices = first_atom + thread / TEAM * 4 + LANES;
    let member = thread % TEAM;

    let own_rows = row_starts(first_row + LANES);
    let own_atoms = atom_starts(scored, indices);
    var sums = mat4x4f();
    for (var quad = member; quad < scored.quads; quad += TEAM) {
        sums = add_block(sums, four_rows(own_rows, quad), turned(four_atoms(own_atoms, quad)));
    }

    partial_sums[thread] = sums;
    if TEAM > 1 {
        workgroupBarrier();
    }
    for (var row = member; row < min(BLOCK_ROWS, args.rows - first_row); row += TEAM) {
        var dots = vec4f();
        for (var other = thread - member; other < thread - member + TEAM; other++) {
            dots += partial_sums[other][row];
        }
        offer(first_row + row, describe(scored, indices), dots);
    }
}
