// The screen for many rows. It multiplies a tile in f16 on the tensor cores, and offers an upper
// bound on each merit to its row's list.
#include "block.cuh"
#include "tile.cuh"

// What a block knows of its rows and its atoms.
template <u32 ROWS>
struct Edges {
    Bounds rows[ROWS];
    // The least merit that enters each row's list.
    float thresholds[ROWS];
    Judge atoms[ESTIMATED_ATOMS];
    // The least merit that each atom's own threshold allows.
    float bars[ESTIMATED_ATOMS];

    __device__ void load(const ScreenArgs& args, u32 first_row, u32 first_atom) {
        static_assert(ROWS <= THREADS && ESTIMATED_ATOMS <= THREADS);
        const Scored all = {args, args.first_atom, args.atoms};
        if (const u32 j = threadIdx.x; j < ESTIMATED_ATOMS) {
            const u32 index = first_atom + j - args.first_atom,
                      atom = args.first_atom + all.atom(index);
            atoms[j] =
                Judge::of(bounds_in_halves(args.atom_codes, args.width, atom), all.bias(index));
            bars[j] = least_above(all.bar(index));
        }
        if (const u32 i = threadIdx.x; i < ROWS) {
            const u32 row = least(first_row + i, args.rows - 1);
            rows[i] = bounds_in_halves(args.row_codes, args.width, row);
            thresholds[i] = least_above(args.states[row].floor);
        }
    }
};

// Claims places in a row's list, with one atomic for the four lanes that share the row.
struct Claim {
    u32 start, before;

    __device__ static Claim of(u32* count, u32 own) {
        const u32 neighbour = __shfl_xor_sync(ALL_LANES, own, 1);
        const u32 other_pair = __shfl_xor_sync(ALL_LANES, own + neighbour, 2);
        const u32 all = threadIdx.x % 4 == 0 ? own + neighbour + other_pair : 0;
        const u32 before = (threadIdx.x & 1 ? neighbour : 0) + (threadIdx.x & 2 ? other_pair : 0);
        return {all > 0 ? atomicAdd(count, all) : 0, before};
    }

    // Waits for the atomic.
    __device__ u32 place() const {
        return __shfl_sync(ALL_LANES, start, threadIdx.x % WARP / 4 * 4) + before;
    }
};

template <u32 ROWS>
__device__ inline void estimate(const ScreenArgs& args) {
    constexpr u32 OWN_ROWS = Block<ROWS>::OWN_ROWS;
    __shared__ Edges<ROWS> edges;
    const u32 row_blocks = (args.rows + ROWS - 1) / ROWS,
              first_row = blockIdx.x % row_blocks * ROWS;
    // Blocks begin with a group, which may be before the tile does.
    const u32 first_atom =
        args.first_atom / GROUP * GROUP + blockIdx.x / row_blocks * ESTIMATED_ATOMS;
    Block<ROWS> block(args, first_row, first_atom);
    edges.load(args, first_row, first_atom);
    block.multiply_all();

    // Dot products become upper bounds. Each row has a bit for each atom that enters its list.
    const u32 own_row = first_row + block.row, own_atom = first_atom + block.atom;
    u32 entering[OWN_ROWS] = {}, present = 0;
#pragma unroll
    for (u32 j = 0; j < OWN_ATOMS; j++) {
        const Judge judge = (edges.atoms + block.atom)[atom_offset(j)];
        present |= u32(own_atom + atom_offset(j) - args.first_atom < args.atoms) << j;
#pragma unroll
        for (u32 i = 0; i < OWN_ROWS; i++) {
            float& upper = block.dot(i, j);
            upper = judge.upper((edges.rows + block.row)[row_offset(i)], upper, args.by_magnitude);
            if (upper >= (edges.thresholds + block.row)[row_offset(i)]) entering[i] |= 1 << j;
        }
    }

    if (args.bar || args.thresholds) {
#pragma unroll
        for (u32 j = 0; j < OWN_ATOMS; j++) {
            const float bar = (edges.bars + block.atom)[atom_offset(j)];
#pragma unroll
            for (u32 i = 0; i < OWN_ROWS; i++) {
                if (block.dot(i, j) >= bar) continue;
                block.dot(i, j) = vacant().score, entering[i] &= ~(1 << j);
            }
        }
    }

    // All the atomics are in flight at once. In a first tile each atom has a place of its own.
    Claim claims[OWN_ROWS];
#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
        const u32 row = own_row + row_offset(i);
        entering[i] = row >= args.rows ? 0 : args.first_tile ? present : entering[i];
        claims[i] = Claim::of(args.counts + row, args.first_tile ? 0 : __popc(entering[i]));
    }
#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
        u32 next = claims[i].place();
        Entry* list = args.candidates + u64(own_row + row_offset(i)) * args.capacity;
        for (u32 left = entering[i]; left; left &= left - 1) {
            const u32 j = __ffs(left) - 1, atom = own_atom + atom_offset(j);
            list[args.first_tile ? atom : next++] = {block.pick(i, j), atom};
        }
    }
}

KERNEL(estimate_32, ScreenArgs, THREADS, 2) { estimate<32>(args); }
KERNEL(estimate_128, ScreenArgs, THREADS, 1) { estimate<128>(args); }
