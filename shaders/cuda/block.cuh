// One block's dot products on the tensor cores: ROWS rows by ESTIMATED_ATOMS atoms, in f16.
#pragma once
#include "bounds.cuh"
#include "tensor_cores.cuh"

// The warps stand two along the rows, and four along the atoms.
constexpr u32 ATOM_GROUPS = ESTIMATED_ATOMS / GROUP, OWN_ATOM_GROUPS = ATOM_GROUPS / 4;
// The atoms of which a thread holds the dot products.
constexpr u32 OWN_ATOMS = 4 * OWN_ATOM_GROUPS;

// How far a thread's other rows and atoms are from its first.
__device__ inline u32 row_offset(u32 i) { return 8 * i; }
__device__ inline u32 atom_offset(u32 j) { return j / 2 * 8 + j % 2; }

template <u32 ROWS>
struct Block {
    static constexpr u32 ROW_GROUPS = ROWS / GROUP, OWN_ROW_GROUPS = ROW_GROUPS / 2;
    static constexpr u32 GROUPS = ROW_GROUPS + ATOM_GROUPS, OWN_ROWS = 2 * OWN_ROW_GROUPS;

    // Two steps of all the operands, as they lie in their records. A warp reads or writes 512
    // consecutive bytes at a time, so no banks conflict.
    struct Slice {
        Cell groups[GROUPS][2][WARP];
    };
    static_assert(SLICE == 2 * STEP);
    __device__ static Slice& stage(u32 i) { return static_cast<Slice*>(launch_memory())[i]; }

    // A thread's part of one step's operands.
    struct Operands {
        Cell rows[OWN_ROW_GROUPS], atoms[OWN_ATOM_GROUPS];
    };

    // A thread copies one cell of every fourth group.
    static constexpr u32 CELLS = 2 * WARP, AT_ONCE = THREADS / CELLS;
    static constexpr u32 COPIES = (GROUPS + AT_ONCE - 1) / AT_ONCE;
    const Cell* from[COPIES];
    u32 slices, unsent;

    // Where the thread stands, and the first of its rows and its atoms in the block.
    const u32 lane = threadIdx.x % WARP;
    const u32 row_group = threadIdx.x / WARP % 2 * OWN_ROW_GROUPS;
    const u32 atom_group = threadIdx.x / WARP / 2 * OWN_ATOM_GROUPS;
    const u32 row = row_group * GROUP + lane / 4, atom = atom_group * GROUP + lane % 4 * 2;
    float dots[OWN_ROW_GROUPS][2 * OWN_ATOM_GROUPS][4] = {};

    // Sends for the first slices. Past the tile's edge it repeats the last group.
    __device__ Block(const ScreenArgs& args, u32 first_row, u32 first_atom) {
        const u32 cells = halves_cells(args.width);
        slices = unsent = (cells - GROUP) / CELLS;
#pragma unroll
        for (u32 c = 0; c < COPIES; c++) {
            const u32 group = c * AT_ONCE + threadIdx.x / CELLS;
            const bool is_row = group < ROW_GROUPS;
            const u32 own =
                is_row ? first_row / GROUP + group : first_atom / GROUP + group - ROW_GROUPS;
            const u32 last = (is_row ? args.rows - 1 : args.first_atom + args.atoms - 1) / GROUP;
            from[c] = (is_row ? args.row_codes : args.atom_codes) + u64(least(own, last)) * cells +
                      GROUP + threadIdx.x % CELLS;
        }
#pragma unroll
        for (u32 i = 0; i < STAGES - 1; i++) send(stage(i));
    }

    // Later slices are on their way, and the next step's operands are being loaded, while the
    // tensor cores work on this step's.
    __device__ void multiply_all() {
        Operands even = receive(stage(0));
        for (u32 now = 0, spent = STAGES - 1; slices > 0; slices--) {
            const Operands odd = load(stage(now), 1);
            send(stage(spent));
            add(even);
            spent = now, now = now + 1 == STAGES ? 0 : now + 1;
            even = receive(stage(now));
            add(odd);
        }
    }

    __device__ float& dot(u32 i, u32 j) { return dots[i / 2][j / 2][i % 2 * 2 + j % 2]; }

    // The same for a `j` that is known only at run time, which as an index would move them all out
    // of registers.
    __device__ float pick(u32 i, u32 j) {
        float left[OWN_ATOMS];
#pragma unroll
        for (u32 k = 0; k < OWN_ATOMS; k++) left[k] = dot(i, k);
#pragma unroll
        for (u32 bit = 1; bit < OWN_ATOMS; bit *= 2) {
#pragma unroll
            for (u32 k = 0; k < OWN_ATOMS; k += 2 * bit)
                left[k] = j & bit ? left[k + bit] : left[k];
        }
        return left[0];
    }

private:
    // Commits a batch even if no slice is left, so that batches can be counted.
    __device__ void send(Slice& to) {
        if (unsent > 0) {
#pragma unroll
            for (u32 c = 0; c < COPIES; c++) {
                const u32 cell = c * THREADS + threadIdx.x;
                if ((c + 1) * AT_ONCE <= GROUPS || cell < GROUPS * CELLS)
                    start_copy(reinterpret_cast<Cell*>(&to) + cell, from[c]);
                from[c] += CELLS;
            }
            unsent--;
        }
        commit_copies();
    }

    // The barrier also tells that all have read the stage before this one.
    __device__ Operands receive(const Slice& slice) const {
        await_copies<STAGES - 2>();
        __syncthreads();
        return load(slice, 0);
    }

    __device__ Operands load(const Slice& slice, u32 step) const {
        Operands own;
#pragma unroll
        for (u32 i = 0; i < OWN_ROW_GROUPS; i++)
            own.rows[i] = slice.groups[row_group + i][step][lane];
#pragma unroll
        for (u32 j = 0; j < OWN_ATOM_GROUPS; j++)
            own.atoms[j] = slice.groups[ROW_GROUPS + atom_group + j][step][lane];
        return own;
    }

    __device__ void add(const Operands& own) {
#pragma unroll
        for (u32 i = 0; i < OWN_ROW_GROUPS; i++) {
#pragma unroll
            for (u32 j = 0; j < 2 * OWN_ATOM_GROUPS; j++)
                multiply(dots[i][j], own.rows[i].words, own.atoms[j / 2].words + j % 2 * 2);
        }
    }
};
