// Starts from the weights each active average that has not begun. One workgroup for each chunk, and
// one thread for each block, which has one word of flags or else a word for each element.

fn begin_block(first: u32) {
    let flags_at = chunk.offsets[BEGUN] + first / BLOCK;
    var lanes = active_lanes(first, min(BLOCK, chunk.len - first));
    if BEGUN_PACKING == BITS {
        let begun = read_word(BEGUN, flags_at);
        lanes &= ~begun;
        if lanes != 0 {
            write_word(BEGUN, flags_at, begun | lanes);
        }
    }
    for (var i = first; lanes != 0; i += 4) {
        var begins = quad_of(lanes);
        if BEGUN_PACKING != BITS {
            let begun = load_bits(BEGUN, i);
            store_bits(BEGUN, i, select(begun, vec4(1u), begins));
            begins &= begun == vec4u();
        }
        let weights = bitcast<vec4u>(load_as(WEIGHTS_PACKING, WEIGHTS, i));
        store_bits(AVERAGE, i, select(load_bits(AVERAGE, i), weights, begins));
        lanes >>= 4;
    }
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    enter_chunk(index);
    if tensor.action == APPLY {
        for (var first = thread * BLOCK; first < chunk.len; first += THREADS * BLOCK) {
            begin_block(first);
        }
    }
}
