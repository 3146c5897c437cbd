// What a screen knows of a score before it is computed. `src/backend/screens.md` has the proof.
#pragma once
#include "common.cuh"

// The record of a quantised copy is made of these: its bounds, and then its codes.
struct alignas(16) Cell {
    u32 words[4];
};

// Covers the roundings that compute a norm.
constexpr float PADDING = 1 + 0x1p-7f;

// Whether a magnitude, given by its bits, is one at which nothing overflows or underflows.
__device__ inline bool is_in_range(u32 bits) { return SMALLEST <= bits && bits <= LARGEST; }

// Of a vector, and its approximation by a scale times its codes.
struct alignas(16) Bounds {
    float scale;
    // At least the length of either.
    float norm;
    // At least the distance between them.
    float lost;
    // The same, with all rounding in a dot product for each unit of the other vector's length. It
    // is infinite for a vector that is out of range, whose other bounds are 0.
    float error;

    __device__ bool holds() const { return __float_as_uint(error) != INFINITE; }
};

// Turns one atom's dot products with codes into bounds on its merits.
struct Judge {
    float scale, norm, error, bias, margin;

    __device__ static Judge of(Bounds atom, float bias) {
        const u32 magnitude = __float_as_uint(bias) & MAGNITUDE;
        // It may score anything, unless it is barred.
        if (!atom.holds()) return {0, 0, 0, magnitude > INFINITE ? bias : 0, atom.error};
        const float margin = 0x1p-20f * __uint_as_float(least(magnitude, INFINITE - 1));
        return {atom.scale, atom.norm, atom.error, bias, margin};
    }

    // The most by which a merit can differ from its estimate.
    __device__ float slack(Bounds row) const {
        return fmaf(row.norm, error, fmaf(row.lost, norm, margin));
    }

    // It is NaN only if the atom is barred.
    __device__ float upper(Bounds row, float dot, bool by_magnitude) const {
        return merit_of(fmaf(dot, row.scale * scale, bias), by_magnitude) + slack(row);
    }

    __device__ static float merit_of(float score, bool by_magnitude) {
        return __uint_as_float(__float_as_uint(score) & (by_magnitude ? MAGNITUDE : ~0u));
    }
};

// A copy in halves has a record for each GROUP vectors. After their bounds, each STEP columns are a
// cell for each lane of a warp, which is one operand of the tensor cores.
constexpr u32 STEP = 16;

__device__ inline u32 halves_cells(u32 width) {
    return GROUP + (width + SLICE - 1) / SLICE * (SLICE / STEP) * WARP;
}

__device__ inline Bounds bounds_in_halves(const Cell* copy, u32 width, u32 vector) {
    const Cell* record = copy + u64(vector / GROUP) * halves_cells(width);
    return reinterpret_cast<const Bounds*>(record)[vector % GROUP];
}

// A copy in bytes has a record for each vector.
constexpr u32 CELL_BYTES = sizeof(Cell);

__device__ inline u32 bytes_cells(u32 width) { return 1 + (width + CELL_BYTES - 1) / CELL_BYTES; }
