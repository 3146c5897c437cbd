// What the stages that give a workgroup to each chunk have in common.
//
// The header binds the chunk's arrays and defines reads and writes of their cells and words, because
// arrays that overlap share a binding. `vector.wgsl` or `scalar.wgsl` builds `load_bits` and
// `store_bits` on those. A file in `state/` supplies `load_moment`, `keep_moment` and `SPAN`.

@group(0) @binding(1) var<storage, read> table: array<u32>;

const LANES = vec4(0u, 1u, 2u, 3u);

var<private> chunk: ChunkRecord;
var<private> tensor: TensorRecord;
var<private> group: GroupConstants;
// Set where the chunk is known to be whole vectors, with no column scales.
var<private> plain: bool;

fn enter_chunk(index: u32) {
    chunk = chunk_at(args.first + index);
    tensor = tensor_at(chunk.tensor);
    group = group_at(tensor.group);
}

fn has(slot: u32) -> bool {
    return (BOUND_SLOTS & (1u << slot)) != 0;
}

// A thread's walk over the chunk, four elements at a time and SPAN in a row.
fn first_quad(thread: u32) -> u32 {
    return SPAN * thread;
}

fn next_quad(i: u32) -> u32 {
    return i + 4 + select(0u, SPAN * (THREADS - 1), SPAN == 4 || (i + 4) % SPAN == 0);
}

// Which of elements i to i+3 are in the chunk.
fn inside(i: u32) -> vec4<bool> {
    return i + LANES < vec4(chunk.len);
}

// Elements i to i+3 of one of the chunk's arrays; past its end, anything.
fn load(slot: u32, i: u32) -> vec4f {
    return bitcast<vec4f>(load_bits(slot, i));
}

fn store(slot: u32, i: u32, x: vec4f) {
    store_bits(slot, i, bitcast<vec4u>(x));
}

fn load_halves(slot: u32, i: u32) -> vec4u {
    let at = chunk.offsets[slot] + min(i + LANES.xz, vec2(chunk.len - 1)) / 2;
    return split_halves(vec2(read_word(slot, at.x), read_word(slot, at.y)));
}

fn store_halves(slot: u32, i: u32, halves: vec4u) {
    let words = join_halves(select(vec4u(), halves, inside(i)));
    write_word(slot, chunk.offsets[slot] + i / 2, words.x);
    if inside(i).z {
        write_word(slot, chunk.offsets[slot] + i / 2 + 1, words.y);
    }
}

fn load_gradient(i: u32) -> vec4f {
    if GRADIENT_PACKING == F32 {
        return load(GRADIENT, i);
    }
    return from_halves(GRADIENT_PACKING, load_halves(GRADIENT, i));
}
