// A step's table: the guard's constants, the groups', the column scales, the tensors, the chunks.
// It is one array of words so that it takes one binding. Each stage declares `table` for itself.

struct StepArgs {
    // The chunks or tensors that this dispatch covers.
    first: u32,
    count: u32,
    scales_at: u32,
    tensors_at: u32,
    chunks_at: u32,
}

@group(0) @binding(0) var<uniform> args: StepArgs;

struct GroupConstants {
    family: u32, epoch: u32, first_scale: u32, scales: u32, zero_gradients: u32,
    average_rate: f32, direction: f32, lr: f32, eps: f32, decay: f32, shrink: f32,
    beta1: f32, gain1: f32, ln_beta1: f32, beta2: f32, gain2: f32, ln_beta2: f32,
    eps_hat: u32, nesterov: u32, lr_decay: f32, fresh_moment: f32, max_trust_ratio: f32,
}

struct TensorRecord {
    // Fixed by the host.
    group: u32, first_partial: u32, partials: u32,
    // Set by `exclude` and cleared by `prepare`.
    excluded: u32,
    // This step's coefficients, from `prepare`.
    action: u32, step: u32, factor: f32, rate: f32, eps: f32,
    // From `lamb_trust`.
    trust_ratio: f32, weights_norm: f32, update_norm: f32,
}

struct ChunkRecord {
    tensor: u32, len: u32, first_scale: u32, partial: u32, first_block: u32,
    // Of the first element in each array's binding.
    offsets: array<u32, 7>,
}

// A tensor's `action`.
const LEAVE = 0u;
const SKIP = 1u;
const APPLY = 2u;

fn float_at(at: u32) -> f32 {
    return bitcast<f32>(table[at]);
}

fn group_at(index: u32) -> GroupConstants {
    let at = GUARD_WORDS + index * GROUP_WORDS;
    return GroupConstants(
        table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4],
        float_at(at + 5), float_at(at + 6), float_at(at + 7), float_at(at + 8), float_at(at + 9),
        float_at(at + 10), float_at(at + 11), float_at(at + 12), float_at(at + 13),
        float_at(at + 14), float_at(at + 15), float_at(at + 16), table[at + 17], table[at + 18],
        float_at(at + 19), float_at(at + 20), float_at(at + 21),
    );
}

fn tensor_start(index: u32) -> u32 {
    return args.tensors_at + index * TENSOR_WORDS;
}

fn tensor_at(index: u32) -> TensorRecord {
    let at = tensor_start(index);
    return TensorRecord(
        table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4], table[at + 5],
        float_at(at + 6), float_at(at + 7), float_at(at + 8),
        float_at(at + 9), float_at(at + 10), float_at(at + 11),
    );
}

fn chunk_at(index: u32) -> ChunkRecord {
    let at = args.chunks_at + index * CHUNK_WORDS;
    return ChunkRecord(
        table[at], table[at + 1], table[at + 2], table[at + 3], table[at + 4],
        array(
            table[at + 5], table[at + 6], table[at + 7], table[at + 8],
            table[at + 9], table[at + 10], table[at + 11],
        ),
    );
}
