// The gradients of the trainer's matrices: the picks are sorted by atom, and each atom sums its
// own.
#include "pass.cuh"

// An atom's use by one row, as the factors of that row in the atom's gradients.
struct alignas(16) Term {
    u32 row;
    float encoder, decoder, along;
};

// It is followed, for each loss, by a bit for each row that uses the atom.
struct Bucket {
    // The place of the atom's first term, and its numbers of main and of auxiliary terms.
    u32 first, counts[2];

    // The buckets in array `index` follow a count of all terms.
    __device__ static Bucket& of(const PassArgs& args, u32 index, u64 atom) {
        return *reinterpret_cast<Bucket*>(args.get<u32>(index) + 1 + atom * args.bucket_words);
    }

    __device__ u32* marks(const PassArgs& args) {
        return reinterpret_cast<u32*>(this + 1) + (args.sums == AUXILIARY ? args.mark_words : 0);
    }
};

KERNEL(mark_rows, PassArgs, THREADS) {
    const u64 row = thread_index() / args.stride;
    const u64 pick = u64(args.first_row) * args.stride + thread_index();
    if (row >= args.rows || !args.is_active(pick)) return;
    Bucket& bucket = Bucket::of(args, 2, args.atom_of(pick));
    atomicOr(bucket.marks(args) + row / 32, 1u << row % 32);
    atomicAdd(&bucket.counts[args.sums == AUXILIARY], 1u);
}

KERNEL(bucket_offsets, PassArgs, THREADS) {
    if (thread_index() >= args.atoms) return;
    Bucket& bucket = Bucket::of(args, 0, thread_index());
    const u32 count = bucket.counts[0] + bucket.counts[1];
    if (count > 0) bucket.first = atomicAdd(args.get<u32>(0), count);
}

// A whole warp calls it, and reads side by side.
__device__ inline void write_term(const PassArgs& args, u32 row, u64 pick) {
    const float* atom = args.get(3) + u64(args.atom_of(pick)) * args.width;
    const float* error = args.get(4) + u64(args.first_row + row) * args.width;
    const u32 lane = threadIdx.x % WARP;
    float overlap = 0;
    for (u32 column = 4 * lane; column < args.width; column += 4 * WARP) {
        const u32 len = quad_len(column, args.width);
        const Quad e = load_quad(error + column, len), d = load_quad(atom + column, len);
#pragma unroll
        for (u32 k = 0; k < 4; k++) overlap += e.x[k] * d.x[k];
    }
    Bucket& bucket = Bucket::of(args, 2, args.atom_of(pick));
    u32 earlier = 0;
    for (u32 word = lane; word <= row / 32; word += WARP)
        earlier +=
            __popc(bucket.marks(args)[word] & (word < row / 32 ? ~0u : (1u << row % 32) - 1));
    overlap = warp_sum(overlap), earlier = warp_sum(earlier);
    if (lane != 0) return;

    const Tally& tally = *args.get<Tally>(5);
    float factor = 2 * args.get<GuardState>(6)->scale / tally.variance;
    if (args.sums == AUXILIARY) {
        factor *= args.auxiliary_weight * args.auxiliary_share(tally.dead);
        earlier += bucket.counts[0];
    }
    const float scaled = factor * args.score_of(pick);
    args.get<Term>(7)[bucket.first + earlier] = {args.first_row + row, factor * overlap, scaled,
                                                 scaled * overlap};
}

constexpr u32 PICKS = 64;

// One block for PICKS picks, and a warp for each.
KERNEL(gradient_terms, PassArgs, THREADS) {
    const u32 first = blockIdx.x * PICKS, end = least(first + PICKS, args.rows * args.stride);
    for (u32 i = first + threadIdx.x / WARP; i < end; i += THREADS / WARP) {
        const u64 pick = u64(args.first_row) * args.stride + i;
        if (args.is_active(pick)) write_term(args, i / args.stride, pick);
    }
}

// Only a batch of several slabs has a gradient to add to.
__device__ inline void write_gradient(const Columns& own, float* gradient, Quad sums) {
    if (own.args.first_row > 0) own.add(sums, 1, gradient, own.row);
    own.write(gradient, sums);
}

// In these two, arrays 0 and 1 are the buckets and the terms, and a thread's row is an atom.
KERNEL(encoder_backward, PassArgs, THREADS) {
    const Columns own = Columns::of(args);
    if (own.row >= args.atoms) return;
    const Bucket bucket = Bucket::of(args, 0, own.row);
    Quad sums = {};
    float bias = 0;
    for (u32 i = 0; i < bucket.counts[0] + bucket.counts[1]; i++) {
        const Term term = args.get<Term>(1)[bucket.first + i];
        own.add(sums, term.encoder, args.get(2), term.row);
        bias += term.encoder;
    }
    write_gradient(own, args.get(3), sums);
    float& bias_gradient = args.get(4)[args.first_atom + own.row];
    if (own.first == 0) bias_gradient = args.first_row > 0 ? bias_gradient + bias : bias;
}

KERNEL(decoder_backward, PassArgs, THREADS) {
    const float *errors = args.get(2), *auxiliary = args.get(3), *decoder = args.get(4);
    const Columns own = Columns::of(args);
    if (own.row >= args.atoms) return;
    const Bucket bucket = Bucket::of(args, 0, own.row);
    const u32 count = bucket.counts[0] + bucket.counts[1];
    Quad sums = {};
    float along = 0;
    for (u32 i = 0; i < count; i++) {
        const Term term = args.get<Term>(1)[bucket.first + i];
        own.add(sums, term.decoder, i < bucket.counts[0] ? errors : auxiliary, term.row);
        along += term.along;
    }
    if (count > 0) own.add(sums, -along, decoder, own.row);
    write_gradient(own, args.get(5), sums);
}
