// The screen for many rows. It multiplies a tile in f16 on the tensor cores, and offers an upper
// bound on each merit to its row's list.
#include "bounds.cuh"
#include "tensor_cores.cuh"
#include "tile.cuh"

// A block's groups of rows and of atoms, and a warp's.
constexpr u32 ROW_GROUPS = ESTIMATED_ROWS / GROUP, ATOM_GROUPS = ESTIMATED_ATOMS / GROUP;
constexpr u32 OWN_ROW_GROUPS = ROW_GROUPS / 2, OWN_ATOM_GROUPS = ATOM_GROUPS / 4;
// The rows and the atoms of which a thread holds the dots.
constexpr u32 OWN_ROWS = 2 * OWN_ROW_GROUPS, OWN_ATOMS = 4 * OWN_ATOM_GROUPS;

// A slice of a block's operands, as it lies in their records. A warp reads 512 consecutive bytes at
// a time, so no banks conflict.
struct Slice {
    Cell groups[ROW_GROUPS + ATOM_GROUPS][2][WARP];
};
static_assert(SLICE == 2 * STEP && STAGES * sizeof(Slice) == STAGED_BYTES);

// Where a thread stands in its block.
struct Seat {
    u32 lane = threadIdx.x % WARP;
    u32 row_group = threadIdx.x / WARP % 2 * OWN_ROW_GROUPS;
    u32 atom_group = threadIdx.x / WARP / 2 * OWN_ATOM_GROUPS;
    // The first of those that it holds the sums of.
    u32 row = row_group * GROUP + lane / 4, atom = atom_group * GROUP + lane % 4 * 2;
};

// How far the others are from those.
__device__ inline u32 row_offset(u32 i) { return 8 * i; }
__device__ inline u32 atom_offset(u32 j) { return j / 2 * 8 + j % 2; }

// A thread's part of one step's operands.
struct Operands {
    Cell rows[OWN_ROW_GROUPS], atoms[OWN_ATOM_GROUPS];

    __device__ void load(const Slice& slice, u32 step, Seat seat) {
#pragma unroll
        for (u32 i = 0; i < OWN_ROW_GROUPS; i++)
            rows[i] = slice.groups[seat.row_group + i][step][seat.lane];
#pragma unroll
        for (u32 j = 0; j < OWN_ATOM_GROUPS; j++)
            atoms[j] = slice.groups[ROW_GROUPS + seat.atom_group + j][step][seat.lane];
    }
};

struct Dots {
    float parts[OWN_ROW_GROUPS][2 * OWN_ATOM_GROUPS][4] = {};

    __device__ float& at(u32 i, u32 j) { return parts[i / 2][j / 2][i % 2 * 2 + j % 2]; }

    // The same for a `j` that is known only at run time, which as an index would move them all out
    // of registers.
    __device__ float pick(u32 i, u32 j) {
        float left[OWN_ATOMS];
#pragma unroll
        for (u32 k = 0; k < OWN_ATOMS; k++) left[k] = at(i, k);
#pragma unroll
        for (u32 bit = 1; bit < OWN_ATOMS; bit *= 2) {
#pragma unroll
            for (u32 k = 0; k < OWN_ATOMS; k += 2 * bit)
                left[k] = j & bit ? left[k + bit] : left[k];
        }
        return left[0];
    }

    __device__ void add(const Operands& operands) {
#pragma unroll
        for (u32 i = 0; i < OWN_ROW_GROUPS; i++) {
#pragma unroll
            for (u32 j = 0; j < 2 * OWN_ATOM_GROUPS; j++)
                multiply(parts[i][j], operands.rows[i].words,
                         operands.atoms[j / 2].words + j % 2 * 2);
        }
    }
};

// Brings a block's slices to shared memory, one after another. Past the tile's edge it repeats the
// last group, whose dots are then ignored.
struct Feed {
    static constexpr u32 CELLS = 2 * WARP, AT_ONCE = THREADS / CELLS;
    static constexpr u32 COPIES = (ROW_GROUPS + ATOM_GROUPS) / AT_ONCE;
    const Cell* from[COPIES];
    u32 left;

    __device__ Feed(const ScreenArgs& args, u32 first_row, u32 first_atom) {
        const u32 cells = halves_cells(args.width);
        left = (cells - GROUP) / CELLS;
#pragma unroll
        for (u32 c = 0; c < COPIES; c++) {
            const u32 group = c * AT_ONCE + threadIdx.x / CELLS;
            const bool is_row = c * AT_ONCE < ROW_GROUPS;
            const u32 own =
                is_row ? first_row / GROUP + group : first_atom / GROUP + group - ROW_GROUPS;
            const u32 last = (is_row ? args.rows - 1 : args.first_atom + args.atoms - 1) / GROUP;
            from[c] = (is_row ? args.row_codes : args.atom_codes) + u64(least(own, last)) * cells +
                      GROUP + threadIdx.x % CELLS;
        }
    }

    // Commits a batch even if no slice is left, so that batches can be counted.
    __device__ void send(Slice& to) {
        if (left > 0) {
#pragma unroll
            for (u32 c = 0; c < COPIES; c++) {
                start_copy(reinterpret_cast<Cell*>(&to) + c * THREADS + threadIdx.x, from[c]);
                from[c] += CELLS;
            }
            left--;
        }
        commit_copies();
    }
};

// Later slices are on their way, and the next step's operands are being loaded, while the tensor
// cores work on this step's.
__device__ inline void multiply_block(Dots& dots, Feed& feed, u32 slices, Seat seat) {
    Slice* stages = static_cast<Slice*>(launch_memory());
    Operands even, odd;
    const auto begin = [&](u32 stage) {
        await_copies<STAGES - 2>();
        __syncthreads();
        even.load(stages[stage], 0, seat);
    };
    begin(0);
    for (u32 stage = 0, spent = STAGES - 1; slices > 0; slices--) {
        odd.load(stages[stage], 1, seat);
        feed.send(stages[spent]);
        dots.add(even);
        spent = stage, stage = stage + 1 == STAGES ? 0 : stage + 1;
        begin(stage);
        dots.add(odd);
    }
}

// What a block knows of its rows and its atoms.
struct Edges {
    Bounds rows[ESTIMATED_ROWS];
    // The least merit that enters each row's list.
    float thresholds[ESTIMATED_ROWS];
    Judge atoms[ESTIMATED_ATOMS];

    __device__ void load(const ScreenArgs& args, u32 first_row, u32 first_atom) {
        static_assert(ESTIMATED_ROWS <= THREADS && ESTIMATED_ATOMS <= THREADS);
        const Scored all = {args, args.first_atom, args.atoms};
        if (const u32 j = threadIdx.x; j < ESTIMATED_ATOMS) {
            const u32 index = first_atom + j - args.first_atom,
                      atom = args.first_atom + all.atom(index);
            atoms[j] =
                Judge::of(bounds_in_halves(args.atom_codes, args.width, atom), all.bias(index));
        }
        if (const u32 i = threadIdx.x; i < ESTIMATED_ROWS) {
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

// Turns dot products into upper bounds, and offers those to their rows.
__device__ inline void offer(const ScreenArgs& args, Dots& dots, const Edges& edges, u32 first_row,
                             u32 first_atom) {
    const Seat seat{};
    const u32 own_row = first_row + seat.row, own_atom = first_atom + seat.atom;
    // A bit for each of a row's atoms that enters its list.
    u32 entering[OWN_ROWS] = {}, present = 0;
#pragma unroll
    for (u32 j = 0; j < OWN_ATOMS; j++) {
        const Judge judge = (edges.atoms + seat.atom)[atom_offset(j)];
        present |= u32(own_atom + atom_offset(j) - args.first_atom < args.atoms) << j;
#pragma unroll
        for (u32 i = 0; i < OWN_ROWS; i++) {
            float& upper = dots.at(i, j);
            upper = judge.upper((edges.rows + seat.row)[row_offset(i)], upper, args.by_magnitude);
            if (upper >= (edges.thresholds + seat.row)[row_offset(i)]) entering[i] |= 1 << j;
        }
    }

    // All the atomics are in flight at once. In a first tile each atom has a place of its own.
    Claim claims[OWN_ROWS];
#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
        entering[i] = own_row + row_offset(i) >= args.rows ? 0
                      : args.first_tile                    ? present
                                                           : entering[i];
        claims[i] = Claim::of(args.counts + own_row + row_offset(i),
                              args.first_tile ? 0 : __popc(entering[i]));
    }
#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
        u32 next = claims[i].place();
        Entry* list = args.candidates + u64(own_row + row_offset(i)) * args.capacity;
        for (u32 left = entering[i]; left; left &= left - 1) {
            const u32 j = __ffs(left) - 1, atom = own_atom + atom_offset(j);
            list[args.first_tile ? atom : next++] = {dots.pick(i, j), atom};
        }
    }
}

KERNEL(estimate, ScreenArgs, THREADS, 1) {
    __shared__ Edges edges;
    const u32 row_blocks = (args.rows + ESTIMATED_ROWS - 1) / ESTIMATED_ROWS;
    const u32 first_row = blockIdx.x % row_blocks * ESTIMATED_ROWS;
    // Blocks begin with a group, which may be before the tile does.
    const u32 first_atom =
        args.first_atom / GROUP * GROUP + blockIdx.x / row_blocks * ESTIMATED_ATOMS;

    Feed feed(args, first_row, first_atom);
    const u32 slices = feed.left;
#pragma unroll
    for (u32 stage = 0; stage < STAGES - 1; stage++)
        feed.send(static_cast<Slice*>(launch_memory())[stage]);
    edges.load(args, first_row, first_atom);

    Dots dots;
    multiply_block(dots, feed, slices, Seat{});
    offer(args, dots, edges, first_row, first_atom);
}
