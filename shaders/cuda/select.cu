// Cuts, sorts and writes out the rows' lists.
#include "lists.cuh"

// The top bytes of the last winner's rank, the entries that share those, and how many of them win.
struct Cut {
    u64 prefix, known;
    u32 tied, wanted;
};

// Finds the bucket that holds the last winner. A thread for each bucket counts all above its own.
__device__ inline void narrow(Cut& cut, const u32* histogram, u32 shift, u32 wanted) {
    __shared__ u32 warps[THREADS / WARP];
    const u32 bucket = THREADS - 1 - threadIdx.x, lane = threadIdx.x % WARP,
              tied = histogram[bucket];
    u32 reached = tied;
#pragma unroll
    for (u32 gap = 1; gap < WARP; gap *= 2) {
        const u32 earlier = __shfl_up_sync(ALL_LANES, reached, gap);
        if (lane >= gap) reached += earlier;
    }
    if (lane == WARP - 1) warps[threadIdx.x / WARP] = reached;
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / WARP; warp++) reached += warps[warp];
    if (reached - tied < wanted && wanted <= reached) {
        cut = {cut.prefix | u64(bucket) << shift, cut.known | 255ull << shift, tied,
               wanted - (reached - tied)};
    }
}

// Cuts a row's list back to a page of its best entries, and raises its floor. One block for each
// row.
KERNEL(select_page, TileArgs, THREADS) {
    static_assert(THREADS == 256, "a thread for each value of a byte");
    __shared__ Cut shared_cut;
    __shared__ u32 histogram[THREADS], gathered, worst_key;
    const Sizes& sizes = args.sizes;
    RowState& state = args.states[blockIdx.x];
    Entry* list = args.entries + u64(blockIdx.x) * sizes.capacity;
    const u32 count = state.count;
    if (count <= sizes.page) return;

    Cut cut = {0, 0, count, sizes.page};
    if (threadIdx.x == 0) shared_cut = cut, gathered = 0, worst_key = 0xffffffff;
    for (u32 shift = 56; cut.tied > cut.wanted; shift -= 8) {
        histogram[threadIdx.x] = 0;
        __syncthreads();
        for (u32 i = threadIdx.x; i < count; i += THREADS) {
            const u64 rank = rank_of(list[i], sizes.by_magnitude);
            if ((rank & cut.known) == cut.prefix) atomicAdd(&histogram[rank >> shift & 255], 1u);
        }
        __syncthreads();
        narrow(shared_cut, histogram, shift, cut.wanted);
        __syncthreads();
        cut = shared_cut;
    }

    // The winners gather at the end of the list, which nothing else reaches, and then move up.
    Entry* spare = list + sizes.capacity - sizes.page;
    for (u32 i = threadIdx.x; i < count; i += THREADS) {
        const u64 rank = rank_of(list[i], sizes.by_magnitude);
        if (rank >= cut.prefix) {
            spare[atomicAdd(&gathered, 1u)] = list[i];
            atomicMin(&worst_key, u32(rank >> 32));
        }
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < sizes.page; i += THREADS) list[i] = spare[i];
    if (threadIdx.x == 0) state.count = sizes.page, state.floor = worst_key;
}

// Sorts a row's page, best first, and readies the row for the next. One block for each row.
//
// In this form of the bitonic network every comparison points the same way, so a list of any length
// sorts as if it were padded with losers.
KERNEL(sort_page, TileArgs, THREADS) {
    const Sizes& sizes = args.sizes;
    RowState& state = args.states[blockIdx.x];
    Entry* list = args.entries + u64(blockIdx.x) * sizes.capacity;
    const u32 count = state.count;
    __syncthreads();

    for (u32 run = 1; run < count; run *= 2) {
        for (u32 gap = run; gap > 0; gap /= 2) {
            for (u32 pair = threadIdx.x; 2 * pair < count + gap; pair += THREADS) {
                const u32 i = 2 * pair - (pair & (gap - 1)),
                          j = i ^ (gap == run ? 2 * gap - 1 : gap);
                if (j >= count) continue;
                const Entry upper = list[i], lower = list[j];
                if (rank_of(lower, sizes.by_magnitude) > rank_of(upper, sizes.by_magnitude)) {
                    list[i] = lower, list[j] = upper;
                }
            }
            __syncthreads();
        }
    }
    if (threadIdx.x == 0) {
        // After a page that was not filled, nothing is left to find.
        const u64 ceiling =
            count > 0 && count == sizes.page ? rank_of(list[count - 1], sizes.by_magnitude) : 0;
        state = {0, 0, ceiling, count, state.total + count};
    }
}

enum Field : u32 { ATOMS, SCORES, COUNTS };

struct PieceArgs {
    const RowState* states;
    const Entry* entries;
    u32* results;
    // As `EmitArgs` in the shaders.
    Field field;
    u32 unused, len, first_row, first_slot, stride, page_start, page_end, capacity, padding;
};

// Writes a sorted page into a piece of one result array. One thread for each word of the piece.
KERNEL(emit, PieceArgs, THREADS) {
    const u64 i = thread_index(), row = args.first_row + (args.first_slot + i) / args.stride;
    const u32 slot = (args.first_slot + i) % args.stride, place = slot - args.page_start;
    if (i >= args.len || slot < args.page_start || slot >= args.page_end) return;
    u32 word = 0;
    if (args.field == COUNTS) {
        word = args.states[row].total;
    } else if (place < args.states[row].listed) {
        const Entry entry = args.entries[row * args.capacity + place];
        word = args.field == SCORES ? __float_as_uint(entry.score) : entry.atom;
    }
    args.results[i] = word;
}
