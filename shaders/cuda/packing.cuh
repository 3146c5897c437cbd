// Numbers in other forms than f32, as `src/numbers/packing.rs` defines them.
//
// A thread handles elements i to i+3 of an array of `len`, and its neighbour the next four. Threads
// past the end take part too, since a block's eight find its largest together.
#pragma once
#include "common.cuh"

// 16 bits of noise for each of four numbers, or the rounding to the nearest.
struct Noise {
    u32 first, stride;

    __device__ static Noise nearest() { return {NEAREST, 0}; }

    __device__ static Noise at(u32 step, u32 first_block, u32 i) {
        const u32 of_block = hash(hash(step) ^ (first_block + i / BLOCK));
        return {of_block + i % BLOCK * NOISE_STRIDE, NOISE_STRIDE};
    }

    __device__ u32 operator[](u32 k) const { return (first + k * stride) & 0xffff; }

    __device__ static u32 hash(u32 x) {
        x = (x ^ x >> 16) * 0x7feb352d;
        x = (x ^ x >> 15) * 0x846ca68b;
        return x ^ x >> 16;
    }
};

__device__ inline Quad from_fixed(Quad words) {
#pragma unroll
    for (float& x : words.x) {
        const u32 sum = __float_as_uint(x);
        x = sum == SIGN ? __uint_as_float(INFINITE) : float(int(sum));
    }
    return words;
}

// The low bits of a position that its code drops, and the last code.
__device__ inline u32 dropped_bits(Packing packing) { return packing == SIGNED_BYTES ? 6 : 5; }
__device__ inline u32 last_code(Packing packing) { return packing == SIGNED_BYTES ? 127 : 255; }

__device__ inline Quad load_halves(Packing packing, const u32* at, u32 len) {
    uint2 words;
    if (len > 2 && is_aligned<8>(at)) {
        words = *reinterpret_cast<const uint2*>(at);
    } else {
        words = make_uint2(len > 0 ? at[0] : 0, len > 2 ? at[1] : 0);
    }
    Quad quad;
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        const u16 half = k < len ? (k < 2 ? words.x : words.y) >> 16 * (k % 2) : 0;
        quad.x[k] = packing == F16 ? from_f16(half) : __uint_as_float(u32(half) << 16);
    }
    return quad;
}

__device__ inline Quad load_bytes(Packing packing, const u32* block, u32 word, u32 len) {
    const u32 bytes = len ? block[word] : 0, top = len ? block[BLOCK / 4] & 0xffff : 0;
    const u32 last = last_code(packing);
    Quad quad;
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        const u32 byte = bytes >> 8 * k & 255, code = byte & last;
        const u32 position = code << dropped_bits(packing);
        const u32 below = most(position / 4, most(position, 3 * KNEE) - 3 * KNEE);
        const bool is_zero = k >= len || (packing == SIGNED_BYTES && code == last);
        quad.x[k] =
            __uint_as_float((is_zero ? 0 : top - least(below, top)) << 16 | (byte ^ code) << 24);
    }
    return quad;
}

__device__ inline Quad load(Packing packing, const u32* array, u64 i, u64 len) {
    const u32 count = quad_len(i, len);
    if (packing == F32) return load_quad(reinterpret_cast<const float*>(array) + i, count);
    if (packing <= BF16) return load_halves(packing, array + i / 2, count);
    return load_bytes(packing, array + i / BLOCK * BLOCK_WORDS, i % BLOCK / 4, count);
}

__device__ inline u32 to_half(Packing packing, float x, Noise noise, u32 k) {
    const u32 bits = __float_as_uint(x);
    if (packing == F16) return to_f16(x);
    if (x != x) return 0x7fff;
    // A half of its own breaks ties to even.
    const bool to_even = packing == BF16 && noise.stride == 0;
    return (bits + (to_even ? 0x7fff + (bits >> 16 & 1) : noise[k])) >> 16;
}

__device__ inline void store_bytes(Packing packing, u32* array, u64 i, u64 len,
                                   const u32 (&halves)[4], Noise noise) {
    u32 top = 0, bytes = 0;
#pragma unroll
    for (u32 k = 0; k < 4; k++) top = most(top, halves[k] & 0x7fff);
    top = (least(warp_max<BLOCK / 4>(top), 0x8000 - TOP_STEP) + TOP_STEP - 1) / TOP_STEP * TOP_STEP;
    const u32 dropped = dropped_bits(packing), last = last_code(packing);
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        const u32 below = top - least(halves[k] & 0x7fff, top);
        const u32 position =
            least(4 * below, below + 3 * KNEE) + (noise[k] % TOP_STEP >> (6 - dropped));
        bytes |= (least(position >> dropped, last) | (halves[k] >> 8 & (255 - last))) << 8 * k;
    }
    if (i / BLOCK * BLOCK < len) {
        u32* block = array + i / BLOCK * BLOCK_WORDS;
        block[i % BLOCK / 4] = bytes;
        if (i % BLOCK == 0) block[BLOCK / 4] = top;
    }
}

__device__ inline void store(Packing packing, u32* array, u64 i, u64 len, Quad quad,
                             Noise noise = Noise::nearest()) {
    const u32 count = quad_len(i, len);
    if (packing == F32) return store_quad(reinterpret_cast<float*>(array) + i, count, quad);

    u32 halves[4];
#pragma unroll
    for (u32 k = 0; k < 4; k++) halves[k] = k < count ? to_half(packing, quad.x[k], noise, k) : 0;
    if (packing > BF16) return store_bytes(packing, array, i, len, halves, noise);

    u32* at = array + i / 2;
    const uint2 words = make_uint2(halves[0] | halves[1] << 16, halves[2] | halves[3] << 16);
    if (count > 2 && is_aligned<8>(at)) {
        *reinterpret_cast<uint2*>(at) = words;
    } else {
        if (count > 0) at[0] = words.x;
        if (count > 2) at[1] = words.y;
    }
}
