// The entries of each row's lists, and the order in which they rank.
#pragma once
#include "common.cuh"

struct alignas(8) Entry {
    float score;
    u32 atom;
};

// Fills a place that holds no atom.
__device__ inline Entry vacant() { return {__uint_as_float(MAGNITUDE), 0}; }

// What `select_page` last found for a row.
struct RowState {
    // The entries that it kept.
    u32 listed;
    // Atoms come in ascending order and ties go to the lower, so a newcomer's key must exceed this.
    u32 floor;
    // The rank of the previous page's last entry, which a candidate must be below.
    u64 ceiling;
};

// An integer that is larger for better scores, equal for −0 and +0, and 0 for NaN alone.
__device__ inline u32 key_of(float score, bool by_magnitude) {
    const u32 magnitude = __float_as_uint(score) & MAGNITUDE;
    if (magnitude > INFINITE) return 0;
    return by_magnitude || score >= 0 ? SIGN + magnitude : SIGN - magnitude;
}

// An integer that is larger for better entries. No two atoms have the same.
__device__ inline u64 rank_of(Entry entry, bool by_magnitude) {
    return u64(key_of(entry.score, by_magnitude)) << 32 | ~entry.atom;
}

// The least merit whose key is above a floor: NaN if there is none.
__device__ inline float least_above(u32 floor) {
    const u32 key = most(floor + 1, SIGN - INFINITE);
    return __uint_as_float(key >= SIGN ? key - SIGN : SIGN + (SIGN - key));
}

// The rows of a batch that a launch is for: all of them, or those that a screen did not certify.
struct Rows {
    const u32* list;
    u32 count;

    __device__ static Rows of(const u32* screening, u32 rows) {
        if (!screening || screening[VIOLATED]) return {nullptr, rows};
        return {screening + LIST, screening[LISTED]};
    }

    __device__ u32 operator[](u32 index) const { return list ? list[index] : index; }
};

// Sorts entries in shared memory, best first, between barriers. The whole block must call it.
__device__ inline void sort_entries(Entry* run, u32 count, bool by_magnitude) {
    for (u32 ordered = 1; ordered < count; ordered *= 2) {
        for (u32 gap = ordered; gap > 0; gap /= 2) {
            for (u32 pair = threadIdx.x; 2 * pair < count + gap; pair += THREADS) {
                const u32 i = 2 * pair - (pair & (gap - 1));
                const u32 j = i ^ (gap == ordered ? 2 * gap - 1 : gap);
                if (j >= count) continue;
                const Entry upper = run[i], lower = run[j];
                if (rank_of(lower, by_magnitude) > rank_of(upper, by_magnitude))
                    run[i] = lower, run[j] = upper;
            }
            __syncthreads();
        }
    }
}
