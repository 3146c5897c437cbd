// Cuts, sorts and writes out the rows' lists. Each shader of the same name in `shaders/search` says
// what its stage does.
#include "lists.cuh"

// Visits this thread's share of some places that are not vacant: the kept, then the candidates.
template <typename Visit>
__device__ inline void for_each_entry(const PageArgs& args, u64 row, u32 start, u32 end,
                                      Visit visit) {
    for (u32 i = start + threadIdx.x; i < end; i += THREADS) {
        const Entry entry = i < args.kept ? args.from[row * args.room + i]
                                          : args.candidates[row * args.capacity + i - args.kept];
        const u64 rank = rank_of(entry, args.by_magnitude);
        if (rank >> 32) visit(entry, rank);
    }
}

// The top bytes of the last winner's rank, the entries that share those, and how many of them win.
struct Cut {
    u64 prefix, known;
    u32 tied, wanted;
};

// Finds the bucket that holds the last winner. Each thread has one, the first thread the best.
__device__ inline void narrow(Cut& cut, const u32* histogram, u32 shift, u32 wanted) {
    static_assert(THREADS == 256, "a thread for each value of a byte");
    const u32 bucket = THREADS - 1 - threadIdx.x, tied = histogram[bucket];
    const u32 above = prefix_sum(tied);
    if (above < wanted && wanted <= above + tied) {
        cut = {cut.prefix | u64(bucket) << shift, cut.known | 255ull << shift, tied,
               wanted - above};
    } else if (bucket == 0 && above + tied < wanted) {
        // So many places are vacant that all the others win.
        cut.tied = 0;
    }
}

// One block for each part of each row.
KERNEL(select_page, PageArgs, THREADS) {
    __shared__ Cut shared_cut;
    __shared__ u32 histogram[THREADS], gathered;
    __shared__ u64 worst_rank;
    const Rows rows = Rows::of(args.uncertified, args.rows);
    if (blockIdx.x / args.parts >= rows.count) return;
    const u32 row = rows[blockIdx.x / args.parts], part = blockIdx.x % args.parts;
    const u32 span = (args.kept + args.offered + args.parts - 1) / args.parts, start = part * span;
    if (threadIdx.x == 0) {
        const u32 all = args.kept + (args.counted_by == PRODUCT  ? args.counts[row]
                                     : args.counted_by == SUBSET ? args.subset[args.offered]
                                                                 : args.offered);
        shared_cut = {0, 0, least(all - least(start, all), span), args.page};
        gathered = 0, worst_rank = ~0ull;
    }
    __syncthreads();

    Cut cut = shared_cut;
    const u32 end = start + cut.tied;
    for (u32 shift = 56; cut.tied > cut.wanted; shift -= 8) {
        histogram[threadIdx.x] = 0;
        __syncthreads();
        for_each_entry(args, row, start, end, [&](Entry, u64 rank) {
            if ((rank & cut.known) == cut.prefix) atomicAdd(&histogram[rank >> shift & 255], 1u);
        });
        __syncthreads();
        narrow(shared_cut, histogram, shift, cut.wanted);
        __syncthreads();
        cut = shared_cut;
    }

    Entry* winners = args.to + u64(row) * args.room + part * args.page;
    for_each_entry(args, row, start, end, [&](Entry entry, u64 rank) {
        if (rank < cut.prefix) return;
        winners[atomicAdd(&gathered, 1u)] = entry;
        atomicMin(&worst_rank, rank);
    });
    __syncthreads();
    for (u32 i = gathered + threadIdx.x; i < args.page; i += THREADS) winners[i] = vacant();

    if (threadIdx.x == 0 && args.parts == 1) {
        // A page that is not full turns nothing away, and leaves nothing for the next.
        const u64 worst = gathered == args.page ? worst_rank : 0;
        RowState& state = args.states[row];
        args.counts[row] = 0, state.listed = gathered, state.floor = u32(worst >> 32);
        if (args.ends_page) state.ceiling = worst;
    }
}

// One block for each run.
KERNEL(sort_runs, PageArgs, THREADS) {
    __shared__ Entry run[RUN];
    const Rows rows = Rows::of(args.uncertified, args.rows);
    const u32 runs = (args.page + RUN - 1) / RUN;
    if (blockIdx.x / runs >= rows.count) return;
    const u32 row = rows[blockIdx.x / runs], start = blockIdx.x % runs * RUN,
              listed = args.states[row].listed;
    if (start >= listed) return;
    const u32 count = least(listed - start, RUN);
    const u64 first = u64(row) * args.room + start;
    for (u32 i = threadIdx.x; i < count; i += THREADS) run[i] = args.from[first + i];
    __syncthreads();
    sort_entries(run, count, args.by_magnitude);
    for (u32 i = threadIdx.x; i < count; i += THREADS) args.to[first + i] = run[i];
}

// One thread for each entry.
KERNEL(merge_runs, PageArgs, THREADS) {
    const u64 row = thread_index() / args.page, slot = thread_index() % args.page;
    if (row >= args.rows || slot >= args.states[row].listed) return;
    const Entry* runs = args.from + row * args.room;
    const u32 listed = args.states[row].listed;
    const u64 rank = rank_of(runs[slot], args.by_magnitude);

    u32 place = 0;
    for (u32 start = 0; start < listed; start += RUN) {
        u32 low = start, high = least(start + RUN, listed);
        while (low < high) {
            const u32 middle = (low + high) / 2;
            if (rank_of(runs[middle], args.by_magnitude) > rank) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        place += low - start;
    }
    args.to[row * args.room + place] = runs[slot];
}

// One thread for each slot of the piece, and for each row's count.
KERNEL(emit, PieceArgs, THREADS) {
    const u64 i = thread_index();
    // A later page has entries only if all before it are full.
    if (i < args.rows && args.counts && (args.page_start == 0 || args.states[i].listed > 0))
        args.counts[i] = args.page_start + args.states[i].listed;
    if (i >= args.len) return;

    const u64 row = args.first_row + (args.first_slot + i) / args.stride;
    const u32 slot = (args.first_slot + i) % args.stride, place = slot - args.page_start;
    if (slot < args.page_start || slot >= args.page_end) return;
    const Entry entry =
        place < args.states[row].listed ? args.sorted[row * args.room + place] : Entry{0, 0};
    args.atoms[i] = entry.atom,
    args.scores[i] = args.is_distance ? fabsf(entry.score) : entry.score;
}
