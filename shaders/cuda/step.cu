// The stages of a step before its update. Norms are summed in f64, which no f32 overflows.
#include "site.cuh"

// Counters stop at their limit rather than wrap.
__device__ inline u32 incremented(u32 count) { return most(count, count + 1); }

// The total of one of the two partial sums of some chunks.
__device__ inline double norm_of(const double* partials, u64 count) {
    double sum = 0;
    // Nothing else hides this block's waits for memory, so four loads are in flight at once.
    for (u64 first = threadIdx.x; first < count; first += 4 * THREADS) {
        double four[4];
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            const u64 chunk = first + k * THREADS;
            four[k] = chunk < count ? partials[2 * chunk] : 0;
        }
        sum += (four[0] + four[1]) + (four[2] + four[3]);
    }
    return sqrt(block_sum(sum));
}

// Marks the tensors that have no gradient this step. One thread for each.
KERNEL(exclude, StepArgs, THREADS) {
    if (thread_index() < args.count) args.tensors[args.excluded[thread_index()]].excluded = 1;
}

// Sets the bit of each row in which a gradient is not all ±0. A thread takes a few numbers in turn.
KERNEL(mark, MarkingArgs, THREADS) {
    const u32 first = thread_index() * MARKED, in_a_word = 32 / args.bits;
    for (u32 i = first; i < least(first + MARKED, args.len); i++) {
        if (!(args.gradient[i / in_a_word] >> i % in_a_word * args.bits & args.magnitude)) continue;
        const u32 row = args.first_row + (args.first_column + i) / args.width;
        // The threads of a wide row would otherwise all queue to write.
        if (!(args.marks[row / 32] >> row % 32 & 1))
            atomicOr(&args.marks[row / 32], 1u << row % 32);
    }
}

// The first stage of the gradients' norm.
KERNEL(measure, StepArgs, THREADS) {
    const Site& site = enter(args);
    const float unscale = args.guard->skips ? float(1.0 / args.state->scale) : 1;
    double sum = 0;
    walk(site.tensor.excluded ? 0 : site.chunk.len, [&](u32 i) {
        Quad gradient = site.gradient(i, site.active_lanes(i, 4));
        // One that overflows once it is unscaled counts as infinite.
#pragma unroll
        for (float& g : gradient.x) g = isfinite(g * unscale) ? g : g * unscale;
        sum += squares(gradient, 4);
    });
    sum = block_sum(sum);
    if (threadIdx.x == 0) args.partials[2 * u64(blockIdx.x)] = sum;
}

// Finishes that norm, decides the step's fate and moves the loss scale. One block.
KERNEL(guard, StepArgs, THREADS) {
    const double measured = norm_of(args.partials, args.count);
    if (threadIdx.x != 0) return;
    const GuardConstants guard = *args.guard;
    GuardState state = *args.state;

    double factor = 1.0 / state.scale;
    const bool is_given = guard.norm_is_given && guard.measures;
    const double norm = is_given ? state.given_norm * float(factor) : measured * factor;
    if (guard.clip_norm != 0 && !(norm + 1e-6 <= guard.clip_norm))
        factor *= guard.clip_norm / (norm + 1e-6);
    state.factor = float(factor);
    state.norm = float(norm);
    state.measured = guard.measures;
    state.skip = (guard.skips && !isfinite(norm)) || __float_as_uint(state.given_skip) & MAGNITUDE;

    if (state.skip) {
        state.skipped = incremented(state.skipped);
        state.streak = 0;
        state.scale = most(state.scale * guard.backoff_factor, guard.floor);
    } else {
        state.applied = incremented(state.applied);
        if (++state.streak >= guard.growth_interval) {
            state.streak = 0;
            if (state.scale <= guard.growth_limit) state.scale *= guard.growth_factor;
        }
    }
    *args.state = state;
}

// Counts the step and forms its rate. One thread for each tensor.
KERNEL(prepare, StepArgs, THREADS) {
    const u64 index = thread_index();
    if (index >= args.count) return;
    TensorRecord& tensor = args.tensors[index];
    tensor.action = tensor.group == FROZEN || tensor.excluded ? LEAVE
                    : args.state->skip                        ? SKIP
                                                              : APPLY;
    tensor.excluded = 0;
    if (tensor.action != APPLY) return;

    const GroupConstants& group = args.groups[tensor.group];
    u32* count = args.counts + 2 * index;
    count[0] = tensor.step = incremented(count[1] == group.epoch ? count[0] : 0);
    count[1] = group.epoch;

    const double t = tensor.step, root_c2 = sqrt(-expm1(t * group.ln_beta2));
    const double corrected = group.lr * root_c2 / -expm1(t * group.ln_beta1);
    tensor.factor = args.state->factor * group.direction;
    tensor.rate = float(corrected / (1 + (t - 1) * group.lr_decay));
    tensor.eps = float(group.eps * (group.eps_hat ? 1 : root_c2));
}

// Finishes LAMB's two norms and forms the trust ratio. One block for each tensor.
KERNEL(lamb_trust, StepArgs, THREADS) {
    TensorRecord& tensor = args.tensors[blockIdx.x];
    if (tensor.action != APPLY || args.groups[tensor.group].family != LAMB) return;
    const double* partials = args.partials + 2 * u64(tensor.first_partial);
    const double weights = norm_of(partials, tensor.partials);
    const double update = norm_of(partials + 1, tensor.partials);
    if (threadIdx.x != 0) return;

    const double limit =
        coefficients_of<LambCoefficients>(args.groups[tensor.group]).max_trust_ratio;
    tensor.weights_norm = float(weights);
    tensor.update_norm = float(update);
    tensor.trust_ratio =
        limit != 0 && weights > 0 && update > 0 ? float(least(weights / update, limit)) : 1;
}

// Starts from the weights each active average that has not begun. One thread for each block, which
// has one word of flags or else a word for each element.
KERNEL(begin_average, StepArgs, THREADS) {
    const Site& site = enter(args);
    if (site.tensor.action != APPLY) return;
    u32* begun = site.arrays[BEGUN];
    const bool has_bits = site.packing(BEGUN) == BITS;
    for (u32 first = threadIdx.x * BLOCK; first < site.chunk.len; first += THREADS * BLOCK) {
        u32 lanes = site.active_lanes(first, BLOCK);
        if (has_bits) {
            lanes &= ~begun[first / BLOCK];
            if (lanes) begun[first / BLOCK] |= lanes;
        }
        for (u32 i = first; lanes; i++, lanes >>= 1) {
            if (!(lanes & 1) || (!has_bits && begun[i])) continue;
            if (!has_bits) begun[i] = 1;
            const u32* weights = site.arrays[WEIGHTS];
            site.arrays[AVERAGE][i] =
                site.packing(WEIGHTS) == F32 ? weights[i] : weights[i / 2] >> i % 2 * 16 << 16;
        }
    }
}
