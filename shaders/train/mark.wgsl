// Grouping the picks by atom, step 1: sets a row's bit in each atom that it uses.
// One thread for each pick.

@group(0) @binding(1) var<storage, read> atoms: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read_write> groups: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let row = i / args.stride;
    let pick = args.first_row * args.stride + i;
    if row < args.rows && is_active(atoms[pick], scores[pick]) {
        let marks = group_at(atoms[pick] - args.first_atom) + 2;
        atomicOr(&groups[marks + row / 32], 1u << (row % 32));
    }
}
