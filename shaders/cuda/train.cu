// The trainer's stages, but for the gradients of its matrices.
#include "pass.cuh"

KERNEL(sum_bands, SumBandsArgs, THREADS) {
    const u64 i = thread_index(), column = i % args.width, first = i / args.width * args.band;
    if (first >= args.rows) return;

    float origin = args.sums <= DEVIATIONS ? args.matrix[column] : 0;
    if (args.sums == DEVIATIONS)
        origin += args.columns[column_at(args, OFFSETS, column)].sum / args.rows;
    ColumnSums sums = {};
    for (u64 row = first; row < least<u64>(first + args.band, args.rows); row++) {
        float x = args.matrix[row * args.width + column] - origin;
        if (args.sums == ENCODER) x *= args.factors[args.first_atom + row];
        sums = {sums.sum + x, sums.squares + x * x};
    }
    args.bands[i] = sums;
}

KERNEL(sum_columns, SumColumnsArgs, THREADS) {
    const u64 column = thread_index();
    if (column >= args.width) return;
    ColumnSums& total = args.columns[column_at(args, args.sums, column)];
    // Each later piece of the encoder adds to the first's.
    ColumnSums sums = args.first_atom > 0 ? total : ColumnSums{};
    for (u64 band = 0; band * args.band < args.rows; band++) {
        const ColumnSums part = args.bands[band * args.width + column];
        sums = {sums.sum + part.sum, sums.squares + part.squares};
    }
    total = sums;
}

// One warp.
KERNEL(total, TotalArgs, THREADS) {
    if (threadIdx.x >= WARP) return;
    float sum = 0;
    for (u32 column = threadIdx.x; column < args.width; column += WARP) {
        sum += args.columns[column_at(args, args.sums, column)].squares;
    }
    sum = warp_sum(sum);
    Tally& tally = *args.tally;
    if (threadIdx.x != 0) return;
    if (args.sums == DEVIATIONS) tally.variance = sum;
    if (args.sums == ERRORS) tally.error = sum, tally.auxiliary = 0;
    if (args.sums == AUXILIARY) tally.auxiliary = sum * auxiliary_share(args, tally.dead);
}

KERNEL(init_bias, InitBiasArgs, THREADS) {
    const u64 column = thread_index();
    if (column >= args.width || args.guard->applied != 0) return;
    const float mean =
        args.batch[column] + args.columns[column_at(args, OFFSETS, column)].sum / args.rows;
    if (isfinite(mean)) args.bias[column] = mean;
}

KERNEL(centre, CentreArgs, THREADS) {
    const u64 i = thread_index();
    if (i < u64(args.rows) * args.width)
        args.centred[i] = args.batch[i] - args.bias[i % args.width];
}

KERNEL(decode, DecodeArgs, THREADS) {
    const Columns own = Columns::of(args);
    if (own.row >= args.rows) return;
    Quad error = {};
    if (args.first_atom > 0 || args.first_pick > 0) {
        own.add(error, 1, args.errors, own.row);
    } else {
        own.add(error, args.sums == ERRORS ? -1 : 1, args.start, own.row);
    }
    const auto start = [&](u64 row) { return args.ragged ? args.starts[row] : row * args.stride; };
    const u64 first = start(own.row) + args.first_pick;
    const u64 end = least<u64>(first + MAX_WALK, start(own.row + 1));
    for (u64 pick = first; pick < end && args.scores[pick] > 0; pick++) {
        if (is_active(args, pick))
            own.add(error, args.scores[pick], args.decoder, atom_of(args, pick));
    }
    own.write(args.errors, error);
}

KERNEL(bias_backward, BiasBackwardArgs, THREADS) {
    const float variance = args.tally->variance;
    const u64 column = thread_index();
    if (column >= args.width) return;
    const float output =
        2 * args.guard->scale / variance * args.columns[column_at(args, ERRORS, column)].sum;
    args.decoder_bias_gradient[column] =
        output - args.columns[column_at(args, ENCODER, column)].sum;
    if (column == 0 && !(variance >= MIN_NORMAL && isfinite(variance))) {
        *args.decoder_bias_gradient = *args.encoder_bias_gradient = *args.encoder_gradient =
            *args.decoder_gradient = __uint_as_float(MAGNITUDE);
    }
}

KERNEL(measure_unit, MeasureUnitArgs, THREADS) {
    const float variance = args.tally->variance;
    if (thread_index() > 0 || args.guard->applied != 0) return;
    if (!(variance >= MIN_NORMAL && isfinite(variance))) return;
    const u32 exponent = ((__float_as_uint(variance / args.rows) >> 23) + 128) / 2;
    *args.unit = least<u32>(most<u32>(exponent, 127 - UNIT_REACH), 127 + UNIT_REACH) << 23;
}

// What takes a bias into the unit, or back.
template <typename Args>
__device__ inline float unit_factor(const Args& args) {
    const float unit = __uint_as_float(*args.unit);
    return args.into_unit ? 1 / unit : unit;
}

KERNEL(rescale_biases, RescaleBiasesArgs, THREADS) {
    const u64 i = thread_index();
    const float factor = unit_factor(args);
    if (i < args.atoms) args.encoder_bias[i] *= factor, args.encoder_bias_gradient[i] /= factor;
    if (i < args.width) args.decoder_bias[i] *= factor, args.decoder_bias_gradient[i] /= factor;
}

KERNEL(rescale_average, RescaleAverageArgs, THREADS) {
    const u64 i = thread_index();
    if (i < args.width) args.average[i] *= unit_factor(args);
}

KERNEL(mark_fired, MarkFiredArgs, THREADS) {
    const u64 pick = thread_index();
    if (pick < u64(args.rows) * args.stride && !args.guard->skip && args.scores[pick] > 0) {
        args.patience[args.picks[pick]] = -1;
    }
}

// One warp for each atom.
KERNEL(normalise_decoder, NormaliseDecoderArgs, THREADS) {
    const u64 index = thread_index() / WARP;
    if (index >= args.atoms || args.guard->skip) return;
    float *atom = args.decoder + index * args.width, sum = 0;
    for (u32 i = threadIdx.x % WARP; i < args.width; i += WARP) sum += atom[i] * atom[i];
    sum = warp_sum(sum);
    const float factor = sum > 0 ? args.lengths[args.first_atom + index] / sqrtf(sum) : 1;
    for (u32 i = threadIdx.x % WARP; i < args.width; i += WARP) atom[i] *= factor;

    float& patience = args.patience[args.first_atom + index];
    if (threadIdx.x % WARP == 0)
        patience = patience < 0 ? args.dead_after : most(patience - args.rows, 0.0f);
}

constexpr u32 ATOMS_EACH = ATOM_BLOCK / THREADS;

// How many of this thread's atoms are dead.
template <typename Args>
__device__ inline u32 own_dead(const Args& args) {
    const u64 first = thread_index() * ATOMS_EACH;
    u32 dead = 0;
    for (u64 atom = first; atom < least<u64>(first + ATOMS_EACH, args.atoms); atom++)
        dead += args.patience[atom] == 0;
    return dead;
}

// One block for each block of atoms.
KERNEL(count_dead, CountDeadArgs, THREADS) {
    const u32 own = own_dead(args), before = prefix_sum(own);
    if (threadIdx.x == THREADS - 1) args.counts[blockIdx.x] = before + own;
}

// One block for each block of atoms.
KERNEL(list_dead, ListDeadArgs, THREADS) {
    u32 earlier = 0;
    for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS)
        earlier += args.counts[block];
    u32 before = u32(block_sum(earlier)) + prefix_sum(own_dead(args));

    const u64 first = thread_index() * ATOMS_EACH, end = least<u64>(first + ATOMS_EACH, args.atoms);
    for (u64 atom = first; atom < end; atom++) {
        args.subset[atom] = before;
        if (args.patience[atom] == 0) args.subset[args.atoms + 1 + before++] = u32(atom);
    }
    if (first < end && end == args.atoms) args.subset[end] = args.tally->dead = before;
}
