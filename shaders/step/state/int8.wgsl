// Moments in blocks of bytes. One thread walks a whole block, and holds its new moments back until
// it has the largest. `held_hardware.wgsl` or `held_software.wgsl` supplies `hold` and `held`.

const SPAN = BLOCK;

fn packing_of(slot: u32) -> u32 {
    return select(UNSIGNED_BYTES, SIGNED_BYTES, (SIGNED_SLOTS & (1u << slot)) != 0);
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
    let block = i / BLOCK;
    var kept = x;
    if SPARSE {
        kept = select(load_moment(slot, i), x, is_active(i));
    }
    hold(slot, block, i % BLOCK / 4, select(vec4u(), dithered(kept, noise(i)), inside(i)));
    if (i + 4) % BLOCK != 0 && i + 4 < chunk.len {
        return;
    }
    for (var quad = i % BLOCK / 4 + 1; quad < BLOCK / 4; quad++) {
        hold(slot, block, quad, vec4u());
    }
    var largest = vec4u();
    for (var quad = 0u; quad < BLOCK / 4; quad++) {
        largest = larger(largest, held(slot, block, quad));
    }
    let at = block_at(slot, i);
    let top = top_of(largest);
    for (var quad = 0u; quad < BLOCK / 4; quad++) {
        let dither = noise(block * BLOCK + 4 * quad);
        write_word(slot, at + quad, to_bytes(packing_of(slot), held(slot, block, quad), top, dither));
    }
    write_word(slot, at + BLOCK / 4, top);
}
