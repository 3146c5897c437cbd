// What the trainer's stages have in common. `src/backend/device/train` plans them, and each shader
// of the same name in `shaders/train` says what its stage does.
#pragma once
#include "common.cuh"

struct ColumnSums {
    float sum, squares;
};

__device__ inline u64 column_at(const TrainArgs& args, Sums which, u64 column) {
    return u64(which) * args.width + column;
}

// Which atom of this piece a pick is.
template <typename Args>
__device__ inline u32 atom_of(const Args& args, u64 pick) {
    return args.picks[pick] - args.first_atom;
}

// Whether a pick survives the ReLU and is in this piece.
template <typename Args>
__device__ inline bool is_active(const Args& args, u64 pick) {
    return args.scores[pick] > 0 && atom_of(args, pick) < args.atoms;
}

__device__ inline float auxiliary_share(const TrainArgs& args, u32 dead) {
    return least(float(dead) / most(args.width / 2, 1u), 1.0f);
}

// A thread's four neighbouring columns of one row of a matrix.
struct Columns {
    const TrainArgs& args;
    u64 row;
    u32 first, len;

    __device__ static Columns of(const TrainArgs& args) {
        const u32 quads = (args.width + 3) / 4, first = 4 * u32(thread_index() % quads);
        return {args, thread_index() / quads, first, quad_len(first, args.width)};
    }

    // Adds a multiple of the same columns of any row.
    __device__ void add(Quad& sums, float factor, const float* matrix, u64 from_row) const {
        const Quad quad = load_quad(matrix + from_row * args.width + first, len);
#pragma unroll
        for (u32 k = 0; k < 4; k++) sums.x[k] += factor * quad.x[k];
    }

    __device__ void write(float* matrix, Quad sums) const {
        store_quad(matrix + row * args.width + first, len, sums);
    }
};
