// Sorting the picks by atom, step 1: sets a row's bit in each atom that it uses, and counts it.
// One thread for each pick.

@group(0) @binding(1) var<storage, read> picks: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read_write> buckets: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let pick = first_slot() + workgroup_index(here.id, here.grid) * THREADS + thread;
    if is_wanted(pick) {
        let row = row_of(pick) - args.first_row;
        let atom = picks[pick] - args.first_atom;
        atomicOr(&buckets[marks_at(atom) + row / 32], 1u << (row % 32));
        atomicAdd(&buckets[bucket_at(atom) + select(1u, 2u, args.sums == AUXILIARY)], 1u);
    }
}
