// The trainer's stages, but for the gradients of its matrices.
#include "pass.cuh"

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
    // Each later piece of the encoder adds to the first's.
    ColumnSums sums = args.first_atom > 0 ? total : ColumnSums{};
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

KERNEL(init_bias, PassArgs, THREADS) {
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
    const float *decoder = args.get(2), *start = args.get(3);
    float* errors = args.get(4);
    const Columns own = Columns::of(args);
    if (own.row >= args.rows) return;
    Quad error = {};
    if (args.first_atom > 0) {
        own.add(error, 1, errors, own.row);
    } else {
        own.add(error, args.sums == ERRORS ? -1 : 1, start, own.row);
    }
    const u64 end = (own.row + 1) * args.stride;
    for (u64 pick = own.row * args.stride; pick < end && args.score_of(pick) > 0; pick++) {
        if (args.is_active(pick)) own.add(error, args.score_of(pick), decoder, args.atom_of(pick));
    }
    own.write(errors, error);
}

KERNEL(bias_backward, PassArgs, THREADS) {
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

KERNEL(mark_fired, PassArgs, THREADS) {
    const u64 pick = thread_index();
    if (pick < u64(args.rows) * args.stride && !args.get<GuardState>(2)->skip &&
        args.score_of(pick) > 0) {
        args.get(3)[args.get<u32>(0)[pick]] = -1;
    }
}

// One warp for each atom.
KERNEL(normalise_decoder, PassArgs, THREADS) {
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

constexpr u32 ATOM_BLOCK = 1024, ATOMS_EACH = ATOM_BLOCK / THREADS;

// How many of this thread's atoms are dead.
__device__ inline u32 own_dead(const PassArgs& args) {
    const u64 first = thread_index() * ATOMS_EACH;
    u32 dead = 0;
    for (u64 atom = first; atom < least<u64>(first + ATOMS_EACH, args.atoms); atom++)
        dead += args.get<u32>(0)[atom] == 0;
    return dead;
}

// One block for each block of atoms.
KERNEL(count_dead, PassArgs, THREADS) {
    const u32 own = own_dead(args), before = prefix_sum(own);
    if (threadIdx.x == THREADS - 1) args.get<u32>(1)[blockIdx.x] = before + own;
}

// One block for each block of atoms.
KERNEL(list_dead, PassArgs, THREADS) {
    const u32 *patience = args.get<u32>(0), *counts = args.get<u32>(1);
    u32 *subset = args.get<u32>(2), earlier = 0;
    for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS) earlier += counts[block];
    u32 before = u32(block_sum(earlier)) + prefix_sum(own_dead(args));

    const u64 first = thread_index() * ATOMS_EACH, end = least<u64>(first + ATOMS_EACH, args.atoms);
    for (u64 atom = first; atom < end; atom++) {
        subset[atom] = before;
        if (patience[atom] == 0) subset[args.atoms + 1 + before++] = u32(atom);
    }
    if (first < end && end == args.atoms) subset[end] = args.get<Tally>(3)->dead = before;
}
