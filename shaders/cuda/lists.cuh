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
