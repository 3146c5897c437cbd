// Moving numbers about.
#include "packing.cuh"

// A small write travels as a kernel's arguments, which unlike a copy can never wait for the device.
KERNEL(stage, StageArgs, THREADS) {
    for (u32 i = threadIdx.x; i < args.len; i += THREADS) args.to[i] = args.words[i];
}

// One thread for each four numbers.
KERNEL(convert, ConvertArgs, THREADS) {
    const u64 i = 4 * thread_index();
    store(args.to_packing, args.to, i, args.len, load(args.from_packing, args.from, i, args.len));
}

// One thread for each new element. One whose source is not in the old piece is left alone.
KERNEL(gather, GatherArgs, THREADS) {
    const u64 i = thread_index(), element = args.to_first + i;
    if (i >= args.to_len) return;
    const u64 at =
        args.sources[element / args.width] * args.width + element % args.width - args.from_first;
    if (at < args.from_len) args.to[i] = args.from[at];
}

// Scales vectors to unit length. One warp for each.
KERNEL(normalise, NormaliseArgs, THREADS) {
    const u64 vector = thread_index() / WARP, end = (vector + 1) * args.width;
    const u64 first = vector * args.width + threadIdx.x % WARP;
    if (vector >= args.count) return;

    u32 largest = 0;
    for (u64 i = first; i < end; i += WARP)
        largest = most(largest, __float_as_uint(args.from[i]) & MAGNITUDE);
    // A power of two brings the largest element near 1, so that no square overflows.
    const float scale =
        __uint_as_float((254 - most(least(warp_max<WARP>(largest) >> 23, 253u), 1u)) << 23);
    float sum = 0;
    for (u64 i = first; i < end; i += WARP) sum += (args.from[i] * scale) * (args.from[i] * scale);
    sum = warp_sum(sum);
    const float length = sum == 0 ? 1 : sqrtf(sum);
    for (u64 i = first; i < end; i += WARP) args.to[i] = args.from[i] * scale / length;
}
