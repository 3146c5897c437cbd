// What the stages that give a workgroup to each chunk have in common.
//
// The header binds the chunk's arrays and defines reads and writes of their cells and words, because
// arrays that overlap share a binding. `vector.wgsl` or `scalar.wgsl` builds `load_bits` and
// `store_bits` on those. A file in `state/` supplies `load_moment`, `keep_moment` and `SPAN`, and
// one in `rows/` says which elements are active.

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
    enter_rows();
}

fn low_bits(count: u32) -> u32 {
    return select((1u << (count % 32)) - 1, 0xffffffffu, count == 32);
}

// The lowest four bits.
fn quad_of(bits: u32) -> vec4<bool> {
    return ((vec4(bits) >> LANES) & vec4(1u)) != vec4u();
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

// Stores change only active elements.
fn store(slot: u32, i: u32, x: vec4f) {
    var bits = bitcast<vec4u>(x);
    if SPARSE {
        bits = select(load_bits(slot, i), bits, is_active(i));
    }
    store_bits(slot, i, bits);
}

fn load_halves(slot: u32, i: u32) -> vec4u {
    let at = chunk.offsets[slot] + min(i + LANES.xz, vec2(chunk.len - 1)) / 2;
    return split_halves(vec2(read_word(slot, at.x), read_word(slot, at.y)));
}

fn store_halves(slot: u32, i: u32, halves: vec4u) {
    var others = vec4u();
    if SPARSE {
        others = load_halves(slot, i);
    }
    let words = join_halves(select(select(vec4u(), others, inside(i)), halves, is_active(i)));
    write_word(slot, chunk.offsets[slot] + i / 2, words.x);
    if inside(i).z {
        write_word(slot, chunk.offsets[slot] + i / 2 + 1, words.y);
    }
}

// From an array of f32, of fixed point or of halves.
fn load_as(packing: u32, slot: u32, i: u32) -> vec4f {
    if packing == F32 {
        return load(slot, i);
    }
    if packing == I32 {
        return from_fixed(load_bits(slot, i));
    }
    return from_halves(packing, load_halves(slot, i));
}
