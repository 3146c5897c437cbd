// Lists the dead atoms in order, as the subset that the auxiliary search scores, and tallies them.
// One workgroup for each block of atoms.

@group(0) @binding(1) var<storage, read> patience: array<u32>;
@group(0) @binding(2) var<storage, read> counts: array<u32>;
@group(0) @binding(3) var<storage, read_write> subset: array<u32>;
@group(0) @binding(4) var<storage, read_write> tally: Tally;

const ATOMS_EACH = ATOM_BLOCK / THREADS;

var<workgroup> in_earlier_blocks: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let block = workgroup_index(here.id, here.grid);
    if block * ATOM_BLOCK >= args.atoms {
        return;
    }
    if thread == 0 {
        atomicStore(&in_earlier_blocks, 0u);
    }
    workgroupBarrier();
    for (var earlier = thread; earlier < block; earlier += THREADS) {
        atomicAdd(&in_earlier_blocks, counts[earlier]);
    }

    let first = block * ATOM_BLOCK + thread * ATOMS_EACH;
    let end = min(first + ATOMS_EACH, args.atoms);
    var own = 0u;
    for (var atom = first; atom < end; atom++) {
        own += u32(patience[atom] == 0);
    }
    var before = prefix_sum(thread, own);
    before += atomicLoad(&in_earlier_blocks);

    for (var atom = first; atom < end; atom++) {
        subset[atom] = before;
        if patience[atom] == 0 {
            subset[args.atoms + 1 + before] = atom;
            before++;
        }
    }
    if first < end && end == args.atoms {
        subset[end] = before;
        tally.dead = before;
    }
}
