// Loads and stores of 16 bytes, for chunks whose arrays all start on a vector.

alias Cell = vec4u;

fn load_bits(slot: u32, i: u32) -> vec4u {
    return read_cell(slot, (chunk.offsets[slot] + i) / 4);
}

fn store_bits(slot: u32, i: u32, bits: vec4u) {
    var cell = bits;
    if !plain && i + 4 > chunk.len {
        // The rest of the last vector is not ours. Nothing else in this dispatch can be writing
        // it, since whatever starts there does not start on a vector.
        cell = select(load_bits(slot, i), bits, inside(i));
    }
    write_cell(slot, (chunk.offsets[slot] + i) / 4, cell);
}
