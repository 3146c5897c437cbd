// Counts the dead atoms in each block of atoms. One workgroup for each block.

@group(0) @binding(1) var<storage, read> patience: array<u32>;
@group(0) @binding(2) var<storage, read_write> counts: array<u32>;

var<workgroup> dead: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let block = workgroup_index(here.id, here.grid);
    let first = block * ATOM_BLOCK;
    if first >= args.atoms {
        return;
    }
    if thread == 0 {
        atomicStore(&dead, 0u);
    }
    workgroupBarrier();
    var own = 0u;
    for (var atom = first + thread; atom < min(first + ATOM_BLOCK, args.atoms); atom += THREADS) {
        own += u32(patience[atom] == 0);
    }
    atomicAdd(&dead, own);
    workgroupBarrier();
    if thread == 0 {
        counts[block] = atomicLoad(&dead);
    }
}
