// Loads and stores of 4 bytes, for chunks at any offset.

alias Cell = u32;

fn load_bits(slot: u32, i: u32) -> vec4u {
    let at = chunk.offsets[slot] + min(i + LANES, vec4(chunk.len - 1));
    return vec4(
        read_cell(slot, at.x), read_cell(slot, at.y),
        read_cell(slot, at.z), read_cell(slot, at.w),
    );
}

fn store_bits(slot: u32, i: u32, bits: vec4u) {
    let at = chunk.offsets[slot] + i;
    let ours = inside(i);
    write_cell(slot, at, bits.x);
    if ours.y { write_cell(slot, at + 1, bits.y); }
    if ours.z { write_cell(slot, at + 2, bits.z); }
    if ours.w { write_cell(slot, at + 3, bits.w); }
}
