// Grouping, step 2: gives each atom room for its terms. Where that is varies from run to run, but
// nothing that is computed depends on it. One thread for each atom.

@group(0) @binding(1) var<storage, read_write> groups: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let atom = workgroup_index(here.id, here.grid) * THREADS + thread;
    if atom >= args.atoms {
        return;
    }
    let group = group_at(atom);
    var count = 0u;
    for (var word = 0u; word < args.words; word++) {
        count += countOneBits(atomicLoad(&groups[group + 2 + word]));
    }
    if count > 0 {
        atomicStore(&groups[group], atomicAdd(&groups[0], count));
        atomicStore(&groups[group + 1], count);
    }
}
