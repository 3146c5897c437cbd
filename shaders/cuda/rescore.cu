// Ends the screen for many rows: scores the atoms with the best upper bounds in f32, and certifies
// the rows for which no other atom can matter.
#include "bounds.cuh"
#include "product.cuh"
#include "tile.cuh"

// The atoms that a block rescores together, and the quads of each that it stages at a time.
constexpr u32 TOGETHER = 63, QUADS = 16;

// Gives each of the first `count` threads the dot product that `product` gives its entry, to the
// bit: one chain of fused terms, padded with zeros as there. The whole block fetches for them.
__device__ inline float dot_in_order(const TileArgs& args, const Entry* entries, u32 count) {
    constexpr u32 LINES_AT_ONCE = THREADS / QUADS, FETCHES = (TOGETHER + 1) / LINES_AT_ONCE;
    // The row is the last line. The padding puts neighbouring lines in different banks.
    __shared__ float4 lines[TOGETHER + 1][QUADS + 1];
    const u32 width = args.width, own_line = threadIdx.x / QUADS, own_quad = threadIdx.x % QUADS;

    const auto records_of = [&](u32 line) {
        return line < count ? Records::of(args) : Records{F32, false, 0};
    };

    Quad next[FETCHES];
    const auto fetch = [&](u32 first_column) {
        const u32 column = first_column + 4 * own_quad;
#pragma unroll
        for (u32 f = 0; f < FETCHES; f++) {
            const u32 line = own_line + f * LINES_AT_ONCE;
            const float* values =
                line < count ? args.atom_values + u64(entries[line].atom) * args.record_words
                             : args.row_values + u64(blockIdx.x) * width;
            next[f] = records_of(line).load(
                values, column, line < count || line == TOGETHER ? quad_len(column, width) : 0);
        }
    };
    fetch(0);
    float sum = 0;
    for (u32 column = 0; column < width; column += 4 * QUADS) {
#pragma unroll
        for (u32 f = 0; f < FETCHES; f++) {
            const u32 line = own_line + f * LINES_AT_ONCE;
            const Quad quad = records_of(line).widen(next[f]);
            lines[line][own_quad] = make_float4(quad.x[0], quad.x[1], quad.x[2], quad.x[3]);
        }
        __syncthreads();
        fetch(column + 4 * QUADS);
        const u32 quads = least((width - column + DEPTH - 1) / DEPTH * (DEPTH / 4), QUADS);
#pragma unroll 2
        for (u32 q = 0; q < (threadIdx.x < count ? quads : 0); q++) {
            const float4 x = lines[TOGETHER][q], d = lines[threadIdx.x][q];
            sum = fmaf(x.w, d.w, fmaf(x.z, d.z, fmaf(x.y, d.y, fmaf(x.x, d.x, sum))));
        }
        __syncthreads();
    }
    return sum;
}

// One block for each row. Its list comes as upper bounds, and leaves as its sorted shortlist.
KERNEL(rescore, RescoreArgs, THREADS, 4) {
    __shared__ Entry entries[RUN];
    __shared__ u32 cutoff, rescored, scored;
    const u32 row = blockIdx.x, listed = args.states[row].listed, width = args.width;
    const u64 first = u64(row) * args.room;
    const Bounds bounds = bounds_in_halves(args.row_codes, width, row);
    const Scored all = Scored::of(args);
    const auto lower_of = [&](Entry upper) {
        const Bounds atom = bounds_in_halves(args.atom_codes, width, upper.atom);
        const float slack = Judge::of(atom, all.bias(upper.atom)).slack(bounds);
        return __float_as_uint(upper.score) == INFINITE ? -upper.score : upper.score - 2 * slack;
    };

    for (u32 i = threadIdx.x; i < listed; i += THREADS) entries[i] = args.from[first + i];
    if (threadIdx.x == 0) cutoff = ~0u, rescored = 0, scored = 0;
    __syncthreads();
    sort_entries(entries, listed, false);

    // The best atoms score at least the cutoff, so only those that may reach it are rescored.
    for (u32 i = threadIdx.x; i < least(listed, args.top); i += THREADS)
        atomicMin(&cutoff, key_of(lower_of(entries[i]), false));
    __syncthreads();
    for (u32 i = threadIdx.x; i < listed && bounds.holds(); i += THREADS) {
        if (key_of(entries[i].score, false) >= cutoff) atomicAdd(&rescored, 1u);
    }
    __syncthreads();
    // No other atom ranks above this. It is 0 if there is no other.
    const u64 bar = rescored < listed     ? rank_of(entries[rescored], false)
                    : listed == args.page ? rank_of(entries[listed - 1], false) - 1
                                          : 0;
    __syncthreads();

    for (u32 start = 0; start < rescored; start += TOGETHER) {
        const u32 together = least(rescored - start, TOGETHER), i = start + threadIdx.x;
        float sum[1] = {dot_in_order(args, entries + start, together)};
        if (threadIdx.x >= together) continue;
        const Entry upper = entries[i];
        const float lower = lower_of(upper);
        all.finish<1>(upper.atom, [&](u32 only) -> float& { return sum[only]; });
        const float score = sum[0], merit = Judge::merit_of(score, args.by_magnitude);
        // Nothing but this check vouches for how the tensor cores add.
        if (merit > upper.score || merit < lower) args.screening[VIOLATED] = 1;
        if (key_of(score, false)) atomicAdd(&scored, 1u);
        entries[i].score = score;
    }
    __syncthreads();
    sort_entries(entries, rescored, args.by_magnitude);

    // The other rows' searches may leave their shortlists in either list.
    const u32 count = least(scored, args.top);
    for (u32 i = threadIdx.x; i < count; i += THREADS)
        args.from[first + i] = args.to[first + i] = entries[i];
    if (threadIdx.x != 0) return;
    const bool beats_the_rest =
        bar == 0 || (count == args.top && rank_of(entries[count - 1], args.by_magnitude) > bar);
    const bool is_certified = bounds.holds() && beats_the_rest;
    args.new_states[row].listed = count;
    atomicAdd(&args.screening[is_certified ? RESCORED : WASTED], rescored);
    if (!is_certified) args.screening[LIST + atomicAdd(&args.screening[LISTED], 1u)] = row;
}
