// A step's table: the guard's constants, the groups', the column scales, the tensors, the chunks,
// and any active rows. It is one array of words so that it takes one binding. Each stage declares `table` for itself, and
// the header has the structs and their loads.

@group(0) @binding(0) var<uniform> args: StepArgs;

fn group_start(index: u32) -> u32 {
    return GUARD_WORDS + index * GROUP_WORDS;
}

fn group_at(index: u32) -> GroupConstants {
    return load_group(group_start(index));
}

fn tensor_at(index: u32) -> TensorRecord {
    return load_tensor(args.tensors_at + index * TENSOR_WORDS);
}

fn chunk_at(index: u32) -> ChunkRecord {
    return load_chunk(args.chunks_at + index * CHUNK_WORDS);
}

// Counters stop at their limit rather than wrap.
fn incremented(count: u32) -> u32 {
    return max(count, count + 1);
}
