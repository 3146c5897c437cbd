// What the trainer's stages have in common. `src/backend/device/train` plans them, and each shader
// of the same name in `shaders/train` says what its stage does.
#pragma once
#include "table.cuh"

enum Sums : u32 { OFFSETS, DEVIATIONS, ERRORS, AUXILIARY, ENCODER };

struct Tally {
    float variance, error, auxiliary;
    u32 dead;
};

struct ColumnSums {
    float sum, squares;
};

struct PassArgs {
    void* arrays[8];
    // As `TrainArgs` in the shaders.
    u32 first_row, rows, width, first_atom, atoms, stride, band, bucket_words, mark_words, at;
    Sums sums;
    float auxiliary_weight, dead_after;
    u32 padding;

    template <typename T = float>
    __device__ T* get(u32 index) const {
        return static_cast<T*>(arrays[index]);
    }

    __device__ u64 column_at(Sums which, u64 column) const { return u64(which) * width + column; }

    // Arrays 0 and 1 are the picks. One is active if it survives the ReLU and is in this piece.
    __device__ u32 atom_of(u64 pick) const { return get<u32>(0)[pick] - first_atom; }
    __device__ float score_of(u64 pick) const { return get(1)[pick]; }
    __device__ bool is_active(u64 pick) const {
        return score_of(pick) > 0 && atom_of(pick) < atoms;
    }

    __device__ float auxiliary_share(u32 dead) const {
        return least(float(dead) / most(width / 2, 1u), 1.0f);
    }
};

// A thread's four neighbouring columns of one row of a matrix.
struct Columns {
    const PassArgs& args;
    u64 row;
    u32 first, len;

    __device__ static Columns of(const PassArgs& args) {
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
