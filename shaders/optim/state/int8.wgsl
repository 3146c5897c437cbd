// Moments in blocks of bytes. One thread walks a whole block, and holds its new moments back until
// it has the largest.

const SPAN = BLOCK;

var<private> held: array<Block, 3>;

fn packing_of(slot: u32) -> u32 {
    return select(UNSIGNED_BYTES, SIGNED_BYTES, slot == MOMENT_1);
}

fn block_at(slot: u32, i: u32) -> u32 {
    return chunk.offsets[slot] + i / BLOCK * BLOCK_WORDS;
}

fn load_moment(slot: u32, i: u32) -> vec4f {
    let at = block_at(slot, i);
    let top = read_word(slot, at + BLOCK / 4) & 0xffff;
    return from_bytes(packing_of(slot), read_word(slot, at + i % BLOCK / 4), top);
}

fn keep_moment(slot: u32, i: u32, x: vec4f) {
    let moment = slot - MOMENT_1;
    held[moment][i % BLOCK / 4] = select(vec4u(), dithered(x, noise(i)), inside(i));
    if (i + 4) % BLOCK != 0 && i + 4 < chunk.len {
        return;
    }
    for (var quad = i % BLOCK / 4 + 1; quad < BLOCK / 4; quad++) {
        held[moment][quad] = vec4u();
    }
    let at = block_at(slot, i);
    let top = top_of(held[moment]);
    for (var quad = 0u; quad < BLOCK / 4; quad++) {
        let dither = noise(i / BLOCK * BLOCK + 4 * quad);
        write_word(slot, at + quad, to_bytes(packing_of(slot), held[moment][quad], top, dither));
    }
    write_word(slot, at + BLOCK / 4, top);
}
