// BatchTopK's picks. The shaders in `shaders/train/batch_top` say what each stage does.
#include "pass.cuh"

struct Listing {
    u32 first, len, above, tied;
};

struct BatchCut {
    u32 bits, above;

    __device__ u32 with_digit(u32 digit, u32 value) const {
        return bits | value << 32 / CUT_DIGITS * (CUT_DIGITS - 1 - digit);
    }

    template <typename Args>
    __device__ static BatchCut to(const Args& args, u32 digits) {
        BatchCut cut = {};
        for (u32 digit = 0; digit < digits; digit++) {
            const u32* counts = args.counts + digit * DIGIT_VALUES + 1;
            u32 value = 0;
            while (value + 1 < DIGIT_VALUES && counts[value] >= args.ragged) value++;
            if (value + 1 < DIGIT_VALUES) cut.above = counts[value];
            cut.bits = cut.with_digit(digit, value);
        }
        return cut;
    }
};

template <typename Args>
__device__ inline Listing list_of(const Args& args, u32 row) {
    return args.is_first_round ? Listing{row * args.stride, args.stride, 0, 0} : args.lists[row];
}

// How many of a list's scores are above 0, with bits that are at least these.
__device__ inline u32 reach(const float* pool, Listing list, u32 bits) {
    u32 low = 0, high = list.len;
    while (low < high) {
        const u32 middle = (low + high) / 2;
        const float score = pool[list.first + middle];
        if (score > 0 && __float_as_uint(score) >= bits) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

KERNEL(count_above, CountAboveArgs, THREADS) {
    const u32 value = thread_index() % DIGIT_VALUES;
    const u32 first = u32(thread_index() / DIGIT_VALUES) * CUT_ROWS;
    if (first >= args.rows) return;
    const u32 bits = BatchCut::to(args, args.digit).with_digit(args.digit, value);
    u32 count = 0;
    for (u32 row = first; row < least<u32>(first + CUT_ROWS, args.rows); row++)
        count += reach(args.pool, list_of(args, row), bits);
    atomicAdd(args.counts + args.digit * DIGIT_VALUES + value, count);
}

KERNEL(cut_lists, CutListsArgs, THREADS) {
    const u32 row = u32(thread_index());
    if (row >= args.rows) return;
    const Listing list = list_of(args, row);
    const u32 cut = BatchCut::to(args, CUT_DIGITS).bits, above = reach(args.pool, list, cut + 1);
    args.lists[row] = {list.first, list.len, above, reach(args.pool, list, cut) - above};
}

// The scores of the first so many rows that are above the cut and at it, and the ties that are
// kept.
struct Shares {
    u32 above, tied, ties;

    __device__ u32 kept() const { return above + least(tied, ties); }

    // Goes past the next row, and gives its share.
    __device__ u32 pass(const Listing& list) {
        const u32 start = kept();
        above += list.above, tied += list.tied;
        return kept() - start;
    }
};

// One block.
KERNEL(share_picks, SharePicksArgs, THREADS) {
    const u32 each = (args.rows + THREADS - 1) / THREADS;
    const u32 first = threadIdx.x * each, end = least(first + each, args.rows);
    Shares earlier = {0, 0, args.ragged - BatchCut::to(args, CUT_DIGITS).above};
    for (u32 row = first; row < end; row++) earlier.pass(args.lists[row]);
    earlier.above = prefix_sum(earlier.above);
    __syncthreads();
    earlier.tied = prefix_sum(earlier.tied);
    __syncthreads();

    Shares before = earlier;
    u32 full = 0;
    for (u32 row = first; row < end; row++) {
        args.starts[row] = before.kept();
        full += before.pass(args.lists[row]) == args.stride;
    }
    if (first < end && end == args.rows) args.starts[end] = before.kept();

    u32 place = prefix_sum(full);
    for (u32 row = first; row < end && args.next_stride > 0; row++) {
        if (earlier.pass(args.lists[row]) != args.stride) continue;
        args.lists[row] = {args.first_pick + place * args.next_stride, args.next_stride, 0, 0};
        args.chosen[place++] = row;
    }
}

KERNEL(take_rows, TakeRowsArgs, THREADS) {
    const u64 i = thread_index(), row = i / args.width;
    if (row < args.rows)
        args.taken[i] = args.centred[u64(args.chosen[row]) * args.width + i % args.width];
}

KERNEL(pack_picks, PackPicksArgs, THREADS) {
    const u32 pick = u32(thread_index());
    if (pick >= args.ragged) return;
    args.scores[pick] = 0;
    if (pick >= args.starts[args.rows]) return;
    u32 row = 0, end = args.rows;
    while (row + 1 < end) {
        const u32 middle = (row + end) / 2;
        (args.starts[middle] <= pick ? row : end) = middle;
    }
    const u32 at = args.lists[row].first + pick - args.starts[row];
    args.picks[pick] = args.pooled_atoms[at];
    args.picks[args.ragged + pick] = row;
    args.scores[pick] = args.pool[at];
}

KERNEL(remember, RememberArgs, THREADS) {
    const u64 i = thread_index();
    if (i < args.width && !args.guard->skip) args.recent[args.first_pick + i] = args.batch[i];
}
