// Where a thread holds a block's new moments on a real GPU, whose registers they would spill from.
// No thread reads another's.

const MOMENTS = 1 + ((BOUND_SLOTS >> MOMENT_2) & 1) + ((BOUND_SLOTS >> MOMENT_3) & 1);

var<workgroup> held_halves: array<vec2u, MOMENTS * BLOCK / 4 * THREADS>;

fn held_at(slot: u32, block: u32, quad: u32) -> u32 {
    return ((slot - MOMENT_1) * (BLOCK / 4) + quad) * THREADS + block % THREADS;
}

fn hold(slot: u32, block: u32, quad: u32, halves: vec4u) {
    held_halves[held_at(slot, block, quad)] = join_halves(halves);
}

fn held(slot: u32, block: u32, quad: u32) -> vec4u {
    return split_halves(held_halves[held_at(slot, block, quad)]);
}
