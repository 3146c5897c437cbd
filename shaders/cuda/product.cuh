// The product of a block of rows and a block of atoms, for a search or for a matrix product.
#pragma once
#include "common.cuh"

// The columns that are staged at a time. Rows are padded to a multiple of this.
constexpr u32 DEPTH = 8;

// Two threads bring each line's columns, so the block brings this many lines at once.
constexpr u32 FETCHED = THREADS / 2;

// Columns of LINES rows or atoms, of which each thread takes OWN. The padding puts the two quads of
// a line that a warp writes in different banks.
template <u32 LINES, u32 OWN>
struct alignas(16) Slab {
    float columns[DEPTH][LINES + 4];

    __device__ void put(u32 line, Quad quad) {
#pragma unroll
        for (u32 k = 0; k < 4; k++) columns[threadIdx.x % 2 * 4 + k][line] = quad.x[k];
    }

    // A thread's lines are runs of four, half the slab apart, so that a warp reads whole rows of
    // banks.
    __device__ static u32 line(u32 own, u32 i) { return 4 * own + i % 4 + i / 4 * (LINES / 2); }

    __device__ void get(u32 column, u32 own, float (&values)[OWN]) const {
#pragma unroll
        for (u32 i = 0; i < OWN; i += 4) {
            const float4 four = *reinterpret_cast<const float4*>(&columns[column][line(own, i)]);
            values[i] = four.x, values[i + 1] = four.y;
            values[i + 2] = four.z, values[i + 3] = four.w;
        }
    }
};

// Distances are negated, so that more is always better.
__device__ inline float add_term(float sum, float x, float d, bool is_distance) {
    return is_distance ? fmaf(x - d, -(x - d), sum) : fmaf(x, d, sum);
}

// A block takes ROWS by ATOMS, and each of its threads OWN_ROWS by OWN_ATOMS.
template <u32 ROWS, u32 ATOMS, u32 OWN_ROWS, u32 OWN_ATOMS>
struct Product {
    static_assert(ROWS / OWN_ROWS * (ATOMS / OWN_ATOMS) == THREADS, "a thread for each part");
    using RowSlab = Slab<ROWS, OWN_ROWS>;
    using AtomSlab = Slab<ATOMS, OWN_ATOMS>;
    static constexpr u32 FETCHES = ATOMS / FETCHED;

    float sums[OWN_ROWS][OWN_ATOMS] = {};

    // The row that this thread brings, and the first of its atoms. The others follow FETCHED apart.
    __device__ static u32 brought() { return threadIdx.x / 2; }

    // Which of the block's rows and atoms its sums are for.
    __device__ static u32 row(u32 i) { return RowSlab::line(threadIdx.x / (ATOMS / OWN_ATOMS), i); }
    __device__ static u32 atom(u32 j) {
        return AtomSlab::line(threadIdx.x % (ATOMS / OWN_ATOMS), j);
    }

    // The loads give `len` columns from one on, and then zeros. An atom's are widened as they are
    // staged.
    template <typename LoadRow, typename LoadAtom, typename Widen>
    __device__ void add(u32 width, bool is_distance, LoadRow load_row, LoadAtom load_atom,
                        Widen widen) {
        // One pair is read while the next is fetched and written.
        __shared__ RowSlab row_slabs[2];
        __shared__ AtomSlab atom_slabs[2];

        const bool brings_a_row = ROWS == FETCHED || brought() < ROWS;
        Quad next_row = {}, next_atoms[FETCHES];
        const auto fetch = [&](u32 first_column) {
            const u32 column = first_column + threadIdx.x % 2 * 4;
            const u32 len = column < width ? least(width - column, 4u) : 0;
            if (brings_a_row) next_row = load_row(column, len);
#pragma unroll
            for (u32 f = 0; f < FETCHES; f++) next_atoms[f] = load_atom(f, column, len);
        };
        const auto stage = [&](u32 turn) {
            if (brings_a_row) row_slabs[turn].put(brought(), next_row);
#pragma unroll
            for (u32 f = 0; f < FETCHES; f++)
                atom_slabs[turn].put(brought() + f * FETCHED, widen(next_atoms[f]));
            __syncthreads();
        };
        const auto add_slab = [&](u32 turn, bool is_distance) {
#pragma unroll
            for (u32 depth = 0; depth < DEPTH; depth++) {
                float x[OWN_ROWS], d[OWN_ATOMS];
                row_slabs[turn].get(depth, threadIdx.x / (ATOMS / OWN_ATOMS), x);
                atom_slabs[turn].get(depth, threadIdx.x % (ATOMS / OWN_ATOMS), d);
#pragma unroll
                for (u32 i = 0; i < OWN_ROWS; i++) {
#pragma unroll
                    for (u32 j = 0; j < OWN_ATOMS; j++)
                        sums[i][j] = add_term(sums[i][j], x[i], d[j], is_distance);
                }
            }
        };
        fetch(0);
        stage(0);
        for (u32 column = 0, turn = 0; column < width; column += DEPTH, turn ^= 1) {
            fetch(column + DEPTH);
            is_distance ? add_slab(turn, true) : add_slab(turn, false);
            stage(turn ^ 1);
        }
    }
};
