// The trainer's stages. `src/backend/device/train.rs` plans them, and each shader of the same name
// in `shaders/train` says what its stage does.
#include "table.cuh"

enum Sums : u32 { OFFSETS, DEVIATIONS, ERRORS, AUXILIARY, ENCODER };

struct Tally {
    float variance, error, auxiliary;
    u32 dead;
};

struct ColumnSums {
    float sum, squares;
};

// An atom's use by one row, as the factors of that row in the atom's gradients.
struct alignas(16) Term {
    u32 row;
    float encoder, decoder, along;
};

struct PassArgs {
    void* arrays[8];
    // As `TrainArgs` in the shaders.
    u32 first_row, rows, width, first_atom, atoms, stride, band, words, unused;
    Sums sums;
    float auxiliary_weight, dead_after;

    template <typename T = float>
    __device__ T* get(u32 index) const {
        return static_cast<T*>(arrays[index]);
    }

    __device__ u64 column_at(Sums which, u64 column) const { return u64(which) * width + column; }

    // An atom's first term, its number of terms, then a bit for each row that uses it.
    __device__ u32* group(u32 index, u64 atom) const {
        return get<u32>(index) + 1 + atom * (2 + words);
    }

    // Arrays 0 and 1 are the picks. One is active if it survives the ReLU and is in this piece.
    __device__ u32 atom_of(u64 pick) const { return get<u32>(0)[pick] - first_atom; }
    __device__ float score_of(u64 pick) const { return get(1)[pick]; }
    __device__ bool is_active(u64 pick) const {
        return score_of(pick) > 0 && atom_of(pick) < atoms;
    }

    __device__ float auxiliary_share(u32 dead) const {
        return least(float(dead) / most(width / 2, 1u), 1.0f);
    }
};

KERNEL(sum_bands, PassArgs, THREADS) {
    const float *matrix = args.get(0), *factors = args.get(2);
    const u64 i = thread_index(), column = i % args.width, first = i / args.width * args.band;
    if (first >= args.rows) return;

    float origin = args.sums <= DEVIATIONS ? matrix[column] : 0;
    if (args.sums == DEVIATIONS)
        origin += args.get<ColumnSums>(1)[args.column_at(OFFSETS, column)].sum / args.rows;
    ColumnSums sums = {};
    for (u64 row = first; row < least<u64>(first + args.band, args.rows); row++) {
        float x = matrix[row * args.width + column] - origin;
        if (args.sums == ENCODER) x *= factors[args.first_atom + row];
        sums = {sums.sum + x, sums.squares + x * x};
    }
    args.get<ColumnSums>(3)[i] = sums;
}

KERNEL(sum_columns, PassArgs, THREADS) {
    const u64 column = thread_index();
    if (column >= args.width) return;
    ColumnSums& total = args.get<ColumnSums>(1)[args.column_at(args.sums, column)];
    ColumnSums sums = total;
    for (u64 band = 0; band * args.band < args.rows; band++) {
        const ColumnSums part = args.get<ColumnSums>(0)[band * args.width + column];
        sums = {sums.sum + part.sum, sums.squares + part.squares};
    }
    total = sums;
}

// One warp.
KERNEL(total, PassArgs, THREADS) {
    if (threadIdx.x >= WARP) return;
    float sum = 0;
    for (u32 column = threadIdx.x; column < args.width; column += WARP) {
        sum += args.get<ColumnSums>(0)[args.column_at(args.sums, column)].squares;
    }
    sum = warp_sum(sum);
    Tally& tally = *args.get<Tally>(1);
    if (threadIdx.x != 0) return;
    if (args.sums == DEVIATIONS) tally.variance = sum;
    if (args.sums == ERRORS) tally.error = sum, tally.auxiliary = 0;
    if (args.sums == AUXILIARY) tally.auxiliary = sum * args.auxiliary_share(tally.dead);
}

KERNEL(adopt, PassArgs, THREADS) {
    const u64 column = thread_index();
    if (column >= args.width || args.get<GuardState>(2)->applied != 0) return;
    const float mean = args.get(0)[column] +
                       args.get<ColumnSums>(1)[args.column_at(OFFSETS, column)].sum / args.rows;
    if (isfinite(mean)) args.get(3)[column] = mean;
}

KERNEL(centre, PassArgs, THREADS) {
    const float *batch = args.get(0), *bias = args.get(1);
    const u64 i = thread_index();
    if (i < u64(args.rows) * args.width) args.get(2)[i] = batch[i] - bias[i % args.width];
}

KERNEL(decode, PassArgs, THREADS) {
    const float *decoder = args.get(2), *centred = args.get(3);
    float* errors = args.get(4);
    const u64 i = thread_index(), row = i / args.width, column = i % args.width;
    if (row >= args.rows) return;
    float error = args.sums == ERRORS && args.first_atom == 0 ? -centred[i] : errors[i];
    for (u64 pick = row * args.stride; pick < (row + 1) * args.stride; pick++) {
        if (args.is_active(pick))
            error += args.score_of(pick) * decoder[u64(args.atom_of(pick)) * args.width + column];
    }
    errors[i] = error;
}

KERNEL(mark, PassArgs, THREADS) {
    const u64 row = thread_index() / args.stride,
              pick = u64(args.first_row) * args.stride + thread_index();
    if (row < args.rows && args.is_active(pick)) {
        atomicOr(args.group(2, args.atom_of(pick)) + 2 + row / 32, 1u << row % 32);
    }
}

KERNEL(allot, PassArgs, THREADS) {
    if (thread_index() >= args.atoms) return;
    u32 *group = args.group(0, thread_index()), count = 0;
    for (u32 word = 0; word < args.words; word++) count += __popc(group[2 + word]);
    if (count > 0) group[0] = atomicAdd(args.get<u32>(0), count), group[1] = count;
}

KERNEL(place, PassArgs, THREADS) {
    const u64 row = thread_index() / args.stride,
              pick = u64(args.first_row) * args.stride + thread_index();
    if (row >= args.rows || !args.is_active(pick)) return;
    const float* atom = args.get(3) + u64(args.atom_of(pick)) * args.width;
    const float* error = args.get(4) + (args.first_row + row) * args.width;
    const Tally& tally = *args.get<Tally>(5);

    float overlap = 0;
    for (u32 column = 0; column < args.width; column += 4) {
        const u32 len = quad_len(column, args.width);
        const Quad e = load_quad(error + column, len), d = load_quad(atom + column, len);
#pragma unroll
        for (u32 k = 0; k < 4; k++) overlap += e.x[k] * d.x[k];
    }
    float factor = 2 * args.get<GuardState>(6)->scale / tally.variance;
    if (args.sums == AUXILIARY) factor *= args.auxiliary_weight * args.auxiliary_share(tally.dead);

    const u32* group = args.group(2, args.atom_of(pick));
    u32 place = group[0] + __popc(group[2 + row / 32] & ((1u << row % 32) - 1));
    for (u32 word = 0; word < row / 32; word++) place += __popc(group[2 + word]);
    const float scaled = factor * args.score_of(pick);
    args.get<Term>(7)[place] = {args.first_row + u32(row), factor * overlap, scaled,
                                scaled * overlap};
}

KERNEL(backward, PassArgs, THREADS) {
    const float *centred = args.get(2), *errors = args.get(3), *decoder = args.get(4);
    float *encoder_gradient = args.get(5), *decoder_gradient = args.get(6),
          *bias_gradient = args.get(7);
    const u64 i = thread_index(), atom = i / args.width, column = i % args.width;
    if (atom >= args.atoms || args.group(0, atom)[1] == 0) return;

    const u32* group = args.group(0, atom);
    float encoder = 0, decoded = 0, along = 0, bias = 0;
    for (u32 place = group[0], end = place + group[1]; place < end; place++) {
        const Term term = args.get<Term>(1)[place];
        const u64 at = u64(term.row) * args.width + column;
        encoder += term.encoder * centred[at], decoded += term.decoder * errors[at];
        along += term.along, bias += term.encoder;
    }
    encoder_gradient[i] += encoder;
    decoder_gradient[i] += decoded - along * decoder[i];
    if (column == 0) bias_gradient[args.first_atom + atom] += bias;
}

KERNEL(finish, PassArgs, THREADS) {
    const ColumnSums* columns = args.get<ColumnSums>(0);
    const float variance = args.get<Tally>(1)->variance;
    const u64 column = thread_index();
    if (column >= args.width) return;
    const float output =
        2 * args.get<GuardState>(2)->scale / variance * columns[args.column_at(ERRORS, column)].sum;
    args.get(3)[column] = output - columns[args.column_at(ENCODER, column)].sum;
    if (column == 0 && !(variance >= MIN_NORMAL && isfinite(variance))) {
#pragma unroll
        for (u32 gradient = 3; gradient < 7; gradient++)
            *args.get(gradient) = __uint_as_float(MAGNITUDE);
    }
}

KERNEL(fire, PassArgs, THREADS) {
    const u64 pick = thread_index();
    if (pick < u64(args.rows) * args.stride && !args.get<GuardState>(2)->skip &&
        args.score_of(pick) > 0) {
        args.get(3)[args.get<u32>(0)[pick]] = -1;
    }
}

// One warp for each atom.
KERNEL(settle, PassArgs, THREADS) {
    const u64 index = thread_index() / WARP;
    if (index >= args.atoms || args.get<GuardState>(0)->skip) return;
    float *atom = args.get(1) + index * args.width, sum = 0;
    for (u32 i = threadIdx.x % WARP; i < args.width; i += WARP) sum += atom[i] * atom[i];
    sum = warp_sum(sum);
    const float factor = sum > 0 ? 1 / sqrtf(sum) : 1;
    for (u32 i = threadIdx.x % WARP; i < args.width; i += WARP) atom[i] *= factor;

    float& patience = args.get(2)[args.first_atom + index];
    if (threadIdx.x % WARP == 0)
        patience = patience < 0 ? args.dead_after : most(patience - args.rows, 0.0f);
}

KERNEL(census, PassArgs, THREADS) {
    if (thread_index() < args.atoms && args.get<u32>(0)[thread_index()] == 0)
        atomicAdd(&args.get<Tally>(1)->dead, 1u);
}
