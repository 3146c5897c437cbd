// Scores a tile, and appends to each row's list the atoms that beat its floor.
#include "lists.cuh"

// What is added to an atom's dot products: a NaN, which is never chosen, if it may not be.
__device__ inline float bias_of(const TileArgs& args, u32 atom) {
    if (atom >= args.sizes.atoms || (args.mask && args.mask[atom]))
        return __uint_as_float(MAGNITUDE);
    return args.bias ? args.bias[atom] : 0;
}

// Appends those of N scores that beat a row's floor, claiming room for all with one atomic.
template <u32 N>
__device__ inline void offer(const TileArgs& args, u32 row, const u32 (&atoms)[N],
                             const float (&scores)[N]) {
    const Sizes& sizes = args.sizes;
    RowState& state = args.states[row];
    const u32 floor = state.floor;
    u32 winners = 0;
#pragma unroll
    for (u32 j = 0; j < N; j++) winners |= u32(key_of(scores[j], sizes.by_magnitude) > floor) << j;
    if (winners && sizes.later_page) {
#pragma unroll
        for (u32 j = 0; j < N; j++) {
            const u64 rank = rank_of({scores[j], sizes.first_atom + atoms[j]}, sizes.by_magnitude);
            winners &= ~(u32(rank >= state.ceiling) << j);
        }
    }
    if (!winners) return;
    Entry* next =
        args.entries + u64(row) * sizes.capacity + atomicAdd(&state.count, u32(__popc(winners)));
#pragma unroll
    for (u32 j = 0; j < N; j++) {
        if (winners >> j & 1) *next++ = {scores[j], sizes.first_atom + atoms[j]};
    }
}

// A block takes 128 rows by 128 atoms, 8 columns at a time, and each of its 16 × 16 threads 8 by 8.
constexpr u32 SIDE = 128;
constexpr u32 DEPTH = 8;

// Columns of rows or atoms. The padding puts the two quads of a row that a warp writes in different
// banks.
struct alignas(16) Slab {
    float columns[DEPTH][SIDE + 4];

    // Two threads bring each row's 8 columns.
    __device__ void put(Quad quad) {
#pragma unroll
        for (u32 k = 0; k < 4; k++) columns[threadIdx.x % 2 * 4 + k][threadIdx.x / 2] = quad.x[k];
    }

    // A thread's eight are two runs of four, half a side apart, so that a warp reads whole lines.
    __device__ static u32 place(u32 own, u32 i) { return 4 * own + i % 4 + i / 4 * (SIDE / 2); }

    __device__ void get(u32 column, u32 own, float (&eight)[8]) const {
#pragma unroll
        for (u32 i = 0; i < 8; i += 4) {
            const float4 four = *reinterpret_cast<const float4*>(&columns[column][place(own, i)]);
            eight[i] = four.x, eight[i + 1] = four.y, eight[i + 2] = four.z, eight[i + 3] = four.w;
        }
    }
};

KERNEL(product, TileArgs, THREADS, 2) {
    // One pair is read while the next is fetched and written.
    __shared__ Slab row_slabs[2], atom_slabs[2];
    const u32 rows = args.sizes.rows, width = args.sizes.width,
              row_blocks = (rows + SIDE - 1) / SIDE;
    const u32 first_row = blockIdx.x % row_blocks * SIDE,
              first_atom = blockIdx.x / row_blocks * SIDE;
    const u32 own_rows = threadIdx.x / 16, own_atoms = threadIdx.x % 16;

    // Past the tile's edge these repeat its last row or atom, whose scores are then ignored.
    const float* row = args.rows + u64(least(first_row + threadIdx.x / 2, rows - 1)) * width;
    const float* atom =
        args.atoms + u64(least(first_atom + threadIdx.x / 2, args.sizes.atoms - 1)) * width;
    const auto fetch = [&](const float* vector, u32 first_column) {
        const u32 column = first_column + threadIdx.x % 2 * 4;
        return load_quad(vector + column, column < width ? least(width - column, 4u) : 0);
    };
    row_slabs[0].put(fetch(row, 0));
    atom_slabs[0].put(fetch(atom, 0));
    __syncthreads();

    float sums[8][8] = {};
    for (u32 column = 0, turn = 0; column < width; column += DEPTH, turn ^= 1) {
        const Quad next_row = fetch(row, column + DEPTH), next_atom = fetch(atom, column + DEPTH);
#pragma unroll
        for (u32 depth = 0; depth < DEPTH; depth++) {
            float x[8], d[8];
            row_slabs[turn].get(depth, own_rows, x);
            atom_slabs[turn].get(depth, own_atoms, d);
#pragma unroll
            for (u32 i = 0; i < 8; i++) {
#pragma unroll
                for (u32 j = 0; j < 8; j++) sums[i][j] += x[i] * d[j];
            }
        }
        row_slabs[turn ^ 1].put(next_row);
        atom_slabs[turn ^ 1].put(next_atom);
        __syncthreads();
    }

    u32 atoms[8];
    float bias[8];
#pragma unroll
    for (u32 j = 0; j < 8; j++) {
        atoms[j] = first_atom + Slab::place(own_atoms, j);
        bias[j] = bias_of(args, atoms[j]);
    }
#pragma unroll
    for (u32 i = 0; i < 8; i++) {
#pragma unroll
        for (u32 j = 0; j < 8; j++) sums[i][j] += bias[j];
        const u32 index = first_row + Slab::place(own_rows, i);
        if (index < rows) offer(args, index, atoms, sums[i]);
    }
}

constexpr u32 FEW_ROWS = 8;
// The threads that share an atom: they read a line of 128 bytes at a time.
constexpr u32 TEAM = 8;

// For a few rows, where reading the atoms is all that matters. One team for each atom.
KERNEL(product_few, TileArgs, THREADS) {
    const u32 rows = args.sizes.rows, width = args.sizes.width;
    const u32 index = u32(thread_index() / TEAM), member = threadIdx.x % TEAM;
    const float* atom = args.atoms + u64(least(index, args.sizes.atoms - 1)) * width;

    float sums[FEW_ROWS] = {};
    for (u32 first = 4 * member; first < width; first += 4 * 4 * TEAM) {
        // Four loads are in flight before any is needed.
        Quad d[4];
#pragma unroll
        for (u32 q = 0; q < 4; q++) {
            const u32 column = first + q * 4 * TEAM;
            d[q] = load_quad(atom + column, quad_len(column, width));
        }
#pragma unroll
        for (u32 row = 0; row < FEW_ROWS; row++) {
            if (row >= rows) break;
#pragma unroll
            for (u32 q = 0; q < 4; q++) {
                const u32 column = first + q * 4 * TEAM;
                const Quad x = load_quad(args.rows + row * width + column, quad_len(column, width));
#pragma unroll
                for (u32 k = 0; k < 4; k++) sums[row] += x.x[k] * d[q].x[k];
            }
        }
    }

    const float bias = bias_of(args, index);
#pragma unroll
    for (u32 row = 0; row < FEW_ROWS; row++) {
        if (row >= rows) break;
#pragma unroll
        for (u32 gap = TEAM / 2; gap > 0; gap /= 2)
            sums[row] += __shfl_xor_sync(ALL_LANES, sums[row], gap);
        if (member == row) offer<1>(args, row, {index}, {sums[row] + bias});
    }
}
