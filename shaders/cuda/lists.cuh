// Each row's list of candidates, and the order in which they rank.
#pragma once
#include "common.cuh"

struct RowState {
    u32 count;
    // Atoms come in ascending order and ties go to the lower, so a newcomer's key must exceed this.
    u32 floor;
    // The rank of the previous page's last entry, which a candidate must be below.
    u64 ceiling;
    // The entries of the last sorted page, and of all pages so far.
    u32 listed, total;
};

struct alignas(8) Entry {
    float score;
    u32 atom;
};

// What `SearchArgs` is to the shaders, without their offsets into bindings.
struct Sizes {
    // The tile's, and the number of its first atom.
    u32 rows, atoms, width, first_atom;
    u32 unused[4];
    u32 by_magnitude;
    // The entries of each list, how many this walk of the atoms keeps, and whether it is not the
    // first.
    u32 capacity, page, later_page;
};

struct TileArgs {
    RowState* states;
    Entry* entries;
    const float* rows;
    const float* atoms;
    // Either may be null.
    const float* bias;
    const u32* mask;
    Sizes sizes;
};

// An integer that is larger for better scores, equal for −0 and +0, and 0 for NaN alone.
__device__ inline u32 key_of(float score, bool by_magnitude) {
    const u32 magnitude = __float_as_uint(score) & MAGNITUDE;
    if (magnitude > INFINITE) return 0;
    return by_magnitude || score >= 0 ? SIGN + magnitude : SIGN - magnitude;
}

// An integer that is larger for better entries, and never equal.
__device__ inline u64 rank_of(Entry entry, bool by_magnitude) {
    return u64(key_of(entry.score, by_magnitude)) << 32 | ~entry.atom;
}
