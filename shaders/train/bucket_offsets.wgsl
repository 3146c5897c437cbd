// Sorting, step 2: gives each atom room for its terms. Where that is varies from run to run, but
// nothing that is computed depends on it. One thread for each atom.

@group(0) @binding(1) var<storage, read_write> buckets: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let atom = workgroup_index(here.id, here.grid) * THREADS + thread;
    if atom >= args.atoms {
        return;
    }
    let bucket = bucket_at(atom);
    let count = atomicLoad(&buckets[bucket + 1]) + atomicLoad(&buckets[bucket + 2]);
    if count > 0 {
        atomicStore(&buckets[bucket], atomicAdd(&buckets[0], count));
    }
}
