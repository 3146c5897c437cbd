// Types, grids, loads and reductions.
#pragma once
#include "generated/layouts.cuh"

using u16 = unsigned short;

// The host's tests define these three for themselves.
#ifdef __CUDACC__
#define KERNEL(name, Args, ...) \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const Args args)

__device__ inline float from_f16(u16 half) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
    return x;
}

__device__ inline u16 to_f16(float x) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
}
#endif

// In every block, so that a few fill a multiprocessor.
constexpr u32 THREADS = 256;
constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

constexpr u32 SIGN = 0x80000000;
constexpr u32 MAGNITUDE = 0x7fffffff;
constexpr u32 INFINITE = 0x7f800000;
constexpr float MIN_NORMAL = 1.17549435e-38f;

__device__ inline u64 thread_index() { return u64(blockIdx.x) * THREADS + threadIdx.x; }

template <typename T>
__device__ inline T least(T a, T b) {
    return a < b ? a : b;
}

template <typename T>
__device__ inline T most(T a, T b) {
    return a > b ? a : b;
}

// For a count of up to 32.
__device__ inline u32 low_bits(u32 count) { return u32((u64(1) << count) - 1); }

template <u32 ALIGNMENT>
__device__ inline bool is_aligned(const void* at) {
    return reinterpret_cast<u64>(at) % ALIGNMENT == 0;
}

// How many of elements i to i+3 are below `len`.
__device__ inline u32 quad_len(u64 i, u64 len) { return i < len ? u32(least<u64>(len - i, 4)) : 0; }

struct Quad {
    float x[4];
};

// The first `len` of four floats, and zeros; in one 16-byte load where that is allowed.
__device__ inline Quad load_quad(const float* at, u32 len) {
    if (len == 4 && is_aligned<16>(at)) {
        const float4 all = *reinterpret_cast<const float4*>(at);
        return {all.x, all.y, all.z, all.w};
    }
    Quad quad;
#pragma unroll
    for (u32 k = 0; k < 4; k++) quad.x[k] = k < len ? at[k] : 0.0f;
    return quad;
}

__device__ inline void store_quad(float* at, u32 len, Quad quad) {
    if (len == 4 && is_aligned<16>(at)) {
        *reinterpret_cast<float4*>(at) = make_float4(quad.x[0], quad.x[1], quad.x[2], quad.x[3]);
        return;
    }
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        if (k < len) at[k] = quad.x[k];
    }
}

// Reductions have a fixed order, and give every thread the result. All threads must call them. The
// first two are over each run of LANES lanes.
template <u32 LANES = WARP, typename T>
__device__ inline T warp_sum(T own) {
#pragma unroll
    for (u32 gap = LANES / 2; gap > 0; gap /= 2) own += __shfl_xor_sync(ALL_LANES, own, gap);
    return own;
}

template <u32 LANES>
__device__ inline u32 warp_max(u32 own) {
#pragma unroll
    for (u32 gap = LANES / 2; gap > 0; gap /= 2)
        own = most(own, __shfl_xor_sync(ALL_LANES, own, gap));
    return own;
}

__device__ inline double block_sum(double own) {
    __shared__ double warps[THREADS / WARP];
    own = warp_sum(own);
    __syncthreads();
    if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = own;
    __syncthreads();
    double sum = 0;
#pragma unroll
    for (u32 warp = 0; warp < THREADS / WARP; warp++) sum += warps[warp];
    return sum;
}

// The sum of a number from each earlier thread of the block. There must be a barrier between two
// calls.
__device__ inline u32 prefix_sum(u32 own) {
    __shared__ u32 warps[THREADS / WARP];
    const u32 lane = threadIdx.x % WARP;
    u32 sum = own;
#pragma unroll
    for (u32 gap = 1; gap < WARP; gap *= 2) {
        const u32 earlier = __shfl_up_sync(ALL_LANES, sum, gap);
        if (lane >= gap) sum += earlier;
    }
    if (lane == WARP - 1) warps[threadIdx.x / WARP] = sum;
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / WARP; warp++) sum += warps[warp];
    return sum - own;
}
