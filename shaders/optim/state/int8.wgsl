// Moments in blocks of bytes. One thread walks a whole block, and holds its new moments back until
// it has the largest.

const SPAN = BLOCK;

const MOMENTS = 1 + ((BOUND_SLOTS >> MOMENT_2) & 1) + ((BOUND_SLOTS >> MOMENT_3) & 1);

// By moment, quad and thread. No thread reads another's: they are here because registers would spill.
var<workgroup> held: array<vec2u, MOMENTS * BLOCK / 4 * THREADS>;

fn held_at(slot: u32, i: u32) -> u32 {
    return ((slot - MOMENT_1) * (BLOCK / 4) + i % BLOCK / 4) * THREADS + i / BLOCK % THREADS;
}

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
    held[held_at(slot, i)] = join_halves(select(vec4u(), dithered(x, noise(i)), inside(i)));
    if (i + 4) % BLOCK != 0 && i + 4 < chunk.len {
        return;
    }
    let first = i / BLOCK * BLOCK;
    var largest = vec4u();
    for (var j = first; j <= i; j += 4) {
        largest = larger(largest, split_halves(held[held_at(slot, j)]));
    }
    let at = block_at(slot, i);
    let top = top_of(largest);
    for (var j = first; j < first + BLOCK; j += 4) {
        let halves = select(vec4u(), split_halves(held[held_at(slot, j)]), j <= i);
        write_word(slot, at + j % BLOCK / 4, to_bytes(packing_of(slot), halves, top, noise(j)));
    }
    write_word(slot, at + BLOCK / 4, top);
}
