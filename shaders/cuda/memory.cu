// Moving numbers about.
#include "packing.cuh"

// A small write travels as a kernel's arguments, which unlike a copy can never wait for the device.
KERNEL(stage, StageArgs, THREADS) {
    for (u32 i = threadIdx.x; i < args.len; i += THREADS) args.to[i] = args.words[i];
}

// Whether flag `i` is set, among flags of 1 or 32 bits.
__device__ inline bool is_set(const u32* flags, u32 bits, u64 i) {
    return bits == 1 ? flags[i / BLOCK] >> i % BLOCK & 1 : flags[i];
}

// One thread for each four numbers.
KERNEL(convert, ConvertArgs, THREADS) {
    const u64 i = 4 * thread_index();
    const u32 count = quad_len(i, args.len);
    Quad quad = {};
    if (args.from_packing != BITS) quad = load(args.from_packing, args.from, i, args.len);
    u32 flags = 0;
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        if (k >= count) continue;
        if (args.from_packing == BITS) quad.x[k] = is_set(args.from, 1, i + k);
        if (args.keep_bits && is_set(args.keep, args.keep_bits, i + k))
            quad.x[k] = __uint_as_float(args.to[i + k]);
        flags |= u32((__float_as_uint(quad.x[k]) & MAGNITUDE) != 0) << (i + k) % BLOCK;
    }
    if (args.to_packing != BITS) return store(args.to_packing, args.to, i, args.len, quad);
    for (u32 gap = BLOCK / 8; gap > 0; gap /= 2) flags |= __shfl_xor_sync(ALL_LANES, flags, gap);
    if (count && i % BLOCK == 0) args.to[i / BLOCK] = flags;
}

// Sets some numbers to their bits in one word. One thread for each word of the array.
KERNEL(fill, FillArgs, THREADS) {
    const u32 index = thread_index();
    if (index >= args.words) return;
    const bool is_top = args.bits == 8 && index % BLOCK_WORDS == BLOCK / 4;
    const u32 count = is_top ? BLOCK : 32 / args.bits;
    const u32 first = args.bits == 8 ? index / BLOCK_WORDS * BLOCK + index % BLOCK_WORDS * 4 % BLOCK
                                     : index * count;
    u32 chosen = 0;
    bool has_others = false;
    for (u32 i = first; i < least(first + count, args.end); i++) {
        if (i >= args.start &&
            (!args.rows || is_set(args.rows, 1, (args.first + i) / args.width))) {
            chosen |= low_bits(args.bits) << (i - first) * args.bits % 32;
        } else {
            has_others = true;
        }
    }
    u32& word = args.to[index];
    word = is_top ? (has_others ? word : 0) : (word & ~chosen) | (args.word & chosen);
}

// One thread for each new word. A number whose source is not in the old part is left alone.
KERNEL(gather, GatherArgs, THREADS) {
    const u64 index = thread_index(), in_a_word = 32 / args.bits;
    for (u64 i = index * in_a_word; i < least((index + 1) * in_a_word, args.to_len); i++) {
        // Positions before a part wrap around, and so fail the same tests as those after it.
        const u64 source = (args.to_first + i) / args.width - args.sources_first;
        if (source >= args.sources_len) continue;
        u64 place = (args.to_first + i) % args.width;
        if (args.columns)
            place = (args.columns[place / args.depth] & args.source_mask) * args.depth +
                    place % args.depth;
        const u64 at =
            (args.sources[source] & args.source_mask) * args.from_width + place - args.from_first;
        if (place >= args.from_width || at >= args.from_len) continue;
        const u32 shift = i % in_a_word * args.bits, field = low_bits(args.bits) << shift;
        const u32 number = args.from[at / in_a_word] >> at % in_a_word * args.bits;
        args.to[index] = (args.to[index] & ~field) | (number << shift & field);
    }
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
