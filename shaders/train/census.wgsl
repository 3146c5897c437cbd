// Counts the dead atoms. One thread for each atom.

@group(0) @binding(1) var<storage, read> patience: array<u32>;
@group(0) @binding(2) var<storage, read_write> tally: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let atom = workgroup_index(here.id, here.grid) * THREADS + thread;
    if atom < args.atoms && patience[atom] == 0 {
        atomicAdd(&tally[DEAD], 1u);
    }
}
