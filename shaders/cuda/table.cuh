// A step's table. One launch covers all tensors, a block to each chunk.
#pragma once
#include "packing.cuh"

enum Slot {
    WEIGHTS,
    GRADIENT,
    MOMENT_1,
    MOMENT_2,
    MOMENT_3,
    AVERAGE,
    COPY,
    SLOTS,
    RAW_UPDATE = MOMENT_3
};
enum Family : u32 { ADAM, SGD, ADAGRAD, LAMB };
enum Action : u32 { LEAVE, SKIP, APPLY };

constexpr u32 FROZEN = 0xffffffff;
constexpr u32 NO_AVERAGE = 0xffffffff;

struct GuardConstants {
    u32 measures, skips;
    float clip_norm, growth_factor;
    u32 growth_interval;
    float backoff_factor, growth_limit;
};

struct GuardState {
    float scale;
    u32 streak, applied, skipped;
    float norm;
    u32 measured, skip;
    float factor;
};

struct GroupConstants {
    Family family;
    u32 epoch, first_scale, scales, zero_gradients;
    float average_rate, direction, lr, eps, decay, shrink;
    float beta1, gain1, ln_beta1, beta2, gain2, ln_beta2;
    u32 eps_hat, nesterov;
    float lr_decay, fresh_moment, max_trust_ratio;
};

struct TensorRecord {
    // Fixed by the host. Its partials are also its chunks.
    u32 group, first_partial, partials;
    u32 excluded;
    // This step's, from `prepare` and `lamb_trust`.
    Action action;
    u32 step;
    float factor, rate, eps, trust_ratio, weights_norm, update_norm;
};

struct ChunkRecord {
    // Null for those that it lacks.
    u32* arrays[SLOTS];
    u32 tensor, len, first_scale, first_block;
    u8 packings[8];
};

struct StepArgs {
    const GuardConstants* guard;
    const GroupConstants* groups;
    const float* scales;
    TensorRecord* tensors;
    const ChunkRecord* chunks;
    // Two sums of squares for each chunk.
    double* partials;
    GuardState* state;
    // Each tensor's updates so far, and the epoch of its group in which they were counted.
    u32* counts;
    const u32* excluded;
    // Of the tensors or chunks that the launch covers.
    u64 count;
};

// Calls `visit(i)` for this thread's quads of a chunk. Warps stay whole, so some may be past its
// end.
template <typename Visit>
__device__ inline void walk(u32 len, Visit visit) {
    for (u32 i = 4 * threadIdx.x; i / (4 * WARP) * (4 * WARP) < len; i += 4 * THREADS) visit(i);
}

__device__ inline double squares(Quad quad, u32 len) {
    double sum = 0;
#pragma unroll
    for (u32 k = 0; k < 4; k++) sum += k < len ? double(quad.x[k]) * quad.x[k] : 0;
    return sum;
}
