// A step's table. One launch covers all tensors, a block to each chunk.
#pragma once
#include "packing.cuh"

template <typename Coefficients>
__device__ inline const Coefficients& coefficients_of(const GroupConstants& group) {
    return *reinterpret_cast<const Coefficients*>(group.coefficients);
}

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
