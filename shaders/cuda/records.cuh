// Atoms as they are stored. `src/plan/search/format.rs` defines their records.
#pragma once
#include "common.cuh"

// Loading and widening are apart, so that other work can fill the wait for memory.
struct Records {
    Packing packing;
    bool is_cosine;
    u32 words;

    template <typename Args>
    __device__ static Records of(const Args& args) {
        return {args.packing, args.metric == COSINE, args.record_words};
    }

    // The first `len` of four columns. For halves, it is their two words and then the two factors.
    __device__ Quad load(const float* record, u32 column, u32 len) const {
        if (packing == F32) return load_quad(record + column, len);
        const uint2* pairs = reinterpret_cast<const uint2*>(record);
        if (len == 0) return {0, 0, 1, 1};
        const uint2 halves = pairs[column / 4], last = is_cosine ? pairs[words / 2 - 1] : halves;
        return {__uint_as_float(halves.x), __uint_as_float(halves.y), __uint_as_float(last.x),
                __uint_as_float(last.y)};
    }

    __device__ Quad widen(Quad loaded) const {
        if (packing == F32) return loaded;
        Quad quad;
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            const u16 half = __float_as_uint(loaded.x[k / 2]) >> k % 2 * 16;
            quad.x[k] = packing == F16 ? from_f16(half) : __uint_as_float(u32(half) << 16);
        }
        if (!is_cosine) return quad;
        const float inverse = 1 / loaded.x[3];
#pragma unroll
        for (float& x : quad.x) x = x * loaded.x[2] * inverse;
        return quad;
    }
};
