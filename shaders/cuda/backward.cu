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

    // The buckets follow a count of all terms. Only stages that may write them do.
    template <typename Args>
    __device__ static Bucket& of(const Args& args, u64 atom) {
        return *(Bucket*)(args.buckets + 1 + atom * args.bucket_words);
    }

    __device__ u32* marks(const TrainArgs& args) {
        return reinterpret_cast<u32*>(this + 1) + (args.sums == AUXILIARY ? args.mark_words : 0);
    }
};
static_assert(sizeof(Bucket) == 4 * BUCKET_HEAD);

// The first slot in which to look for the slab's picks. Ragged ones may be anywhere.
__device__ inline u64 first_slot(const TrainArgs& args) {
    return args.ragged ? 0 : u64(args.first_row) * args.stride;
}

// The row of a slot's pick, counted from the slab's first; or `args.rows` or more, unless the pick
// is active and the slab's.
template <typename Args>
__device__ inline u32 row_of(const Args& args, u64 pick) {
    const u64 end = args.ragged ? args.ragged : u64(args.first_row + args.rows) * args.stride;
    if (pick >= end || !is_active(args, pick)) return args.rows;
    return (args.ragged ? args.picks[args.ragged + pick] : u32(pick / args.stride)) -
           args.first_row;
}

KERNEL(mark_rows, MarkRowsArgs, THREADS) {
    const u64 pick = first_slot(args) + thread_index();
    const u32 row = row_of(args, pick);
    if (row >= args.rows) return;
    Bucket& bucket = Bucket::of(args, atom_of(args, pick));
    atomicOr(bucket.marks(args) + row / 32, 1u << row % 32);
    atomicAdd(&bucket.counts[args.sums == AUXILIARY], 1u);
}

KERNEL(bucket_offsets, BucketOffsetsArgs, THREADS) {
    if (thread_index() >= args.atoms) return;
    Bucket& bucket = Bucket::of(args, thread_index());
    const u32 count = bucket.counts[0] + bucket.counts[1];
    if (count > 0) bucket.first = atomicAdd(args.buckets, count);
}

// A whole warp calls it, and reads side by side.
__device__ inline void write_term(const GradientTermsArgs& args, u32 row, u64 pick) {
    const float* atom = args.decoder + u64(atom_of(args, pick)) * args.width;
    const float* error = args.errors + u64(args.first_row + row) * args.width;
    const u32 lane = threadIdx.x % WARP;
    float overlap = 0;
    for (u32 column = 4 * lane; column < args.width; column += 4 * WARP) {
        const u32 len = quad_len(column, args.width);
        const Quad e = load_quad(error + column, len), d = load_quad(atom + column, len);
#pragma unroll
        for (u32 k = 0; k < 4; k++) overlap += e.x[k] * d.x[k];
    }
    Bucket& bucket = Bucket::of(args, atom_of(args, pick));
    u32 earlier = 0;
    for (u32 word = lane; word <= row / 32; word += WARP)
        earlier +=
            __popc(bucket.marks(args)[word] & (word < row / 32 ? ~0u : (1u << row % 32) - 1));
    overlap = warp_sum(overlap), earlier = warp_sum(earlier);
    if (lane != 0) return;

    const Tally& tally = *args.tally;
    float factor = 2 * args.guard->scale / tally.variance;
    if (args.sums == AUXILIARY) {
        factor *= args.auxiliary_weight * auxiliary_share(args, tally.dead);
        earlier += bucket.counts[0];
    }
    const float scaled = factor * args.scores[pick];
    args.terms[bucket.first + earlier] = {args.first_row + row, factor * overlap, scaled,
                                          scaled * overlap};
}

// One block for PICKS picks, and a warp for each.
KERNEL(gradient_terms, GradientTermsArgs, THREADS) {
    for (u32 i = threadIdx.x / WARP; i < PICKS; i += THREADS / WARP) {
        const u64 pick = first_slot(args) + u64(blockIdx.x) * PICKS + i;
        const u32 row = row_of(args, pick);
        if (row < args.rows) write_term(args, row, pick);
    }
}

// Only a batch of several slabs has a gradient to add to.
__device__ inline void write_gradient(const Columns& own, float* gradient, Quad sums) {
    if (own.args.first_row > 0) own.add(sums, 1, gradient, own.row);
    own.write(gradient, sums);
}

// In these two, a thread's row is an atom.
KERNEL(encoder_backward, EncoderBackwardArgs, THREADS) {
    const Columns own = Columns::of(args);
    if (own.row >= args.atoms) return;
    const Bucket bucket = Bucket::of(args, own.row);
    Quad sums = {};
    float bias = 0;
    for (u32 i = 0; i < bucket.counts[0] + bucket.counts[1]; i++) {
        const Term term = args.terms[bucket.first + i];
        own.add(sums, term.encoder, args.centred, term.row);
        bias += term.encoder;
    }
    write_gradient(own, args.gradient, sums);
    float& bias_gradient = args.bias_gradient[args.first_atom + own.row];
    if (own.first == 0) bias_gradient = args.first_row > 0 ? bias_gradient + bias : bias;
}

KERNEL(decoder_backward, DecoderBackwardArgs, THREADS) {
    const Columns own = Columns::of(args);
    if (own.row >= args.atoms) return;
    const Bucket bucket = Bucket::of(args, own.row);
    const u32 count = bucket.counts[0] + bucket.counts[1];
    Quad sums = {};
    float along = 0;
    for (u32 i = 0; i < count; i++) {
        const Term term = args.terms[bucket.first + i];
        own.add(sums, term.decoder, i < bucket.counts[0] ? args.errors : args.auxiliary, term.row);
        along += term.along;
    }
    const float length = args.lengths[args.first_atom + own.row];
    if (count > 0) own.add(sums, -along / length / length, args.decoder, own.row);
    write_gradient(own, args.gradient, sums);
}
