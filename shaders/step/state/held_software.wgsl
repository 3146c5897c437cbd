// Where a thread holds a block's new moments on a software adapter, whose workgroup memory is slow.

var<private> held_halves: array<array<vec4u, BLOCK / 4>, 3>;

fn hold(slot: u32, block: u32, quad: u32, halves: vec4u) {
    held_halves[slot - MOMENT_1][quad] = halves;
}

fn held(slot: u32, block: u32, quad: u32) -> vec4u {
    return held_halves[slot - MOMENT_1][quad];
}
