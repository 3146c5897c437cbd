// What the product kernels have in common: their inputs, and how a score reaches its row's list.
#pragma once
#include "lists.cuh"
#include "records.cuh"

// The atoms of a tile that are scored: all of them, or those of a subset. Blocks are laid over
// these, and any past the last have nothing to do.
struct Scored {
    const TileArgs& args;
    // How many were scored before the tile, and how many are in it.
    u32 before, count;

    __device__ static Scored of(const TileArgs& args) {
        if (!args.is_counted) return {args, args.before, args.after - args.before};
        const u32 before = args.subset[args.before_at];
        return {args, before, args.subset[args.after_at] - before};
    }

    // Which of the tile's atoms one is. An index past the end repeats the last.
    __device__ u32 atom(u32 index) const {
        index = least(index, count - 1);
        return args.subset ? args.subset[args.list_at + before + index] - args.first_atom : index;
    }

    __device__ const float* values(u32 index) const {
        return args.atom_values + u64(atom(index)) * args.record_words;
    }

    // What is added to an atom's dot products: a NaN, which is never chosen, if it may not be.
    __device__ float bias(u32 index) const {
        const u32 bit = args.first_atom % 32 + atom(index);
        if (index >= count || (args.mask && args.mask[bit / 32] >> bit % 32 & 1))
            return vacant().score;
        return args.bias ? args.bias[atom(index)] : 0;
    }

    __device__ bool has_bars() const { return args.bar || args.thresholds; }

    // The key that an atom's scores must exceed.
    __device__ u32 bar(u32 index) const {
        return most(args.bar, args.thresholds ? key_of(args.thresholds[atom(index)], false) : 0);
    }

    // Turns the sums of an atom's terms with N rows into scores, or into NaN for those that may not
    // be chosen. `sum(i)` is a reference to one.
    template <u32 N, typename Sum>
    __device__ void finish(u32 index, Sum sum) const {
        if (args.metric == COSINE) {
#pragma unroll
            for (u32 i = 0; i < N; i++) sum(i) = sum(i) > 1 ? 1 : sum(i) < -1 ? -1 : sum(i);
        }
        const float added = bias(index);
#pragma unroll
        for (u32 i = 0; i < N; i++) sum(i) += added;
        if (!has_bars()) return;
        const u32 own = bar(index);
#pragma unroll
        for (u32 i = 0; i < N; i++) {
            if (key_of(sum(i), args.by_magnitude) <= own) sum(i) = vacant().score;
        }
    }

    // Appends those of N scores that beat a row's floor, with one atomic for all. In a first tile
    // there is no floor yet, so each atom has a place of its own and needs no atomic.
    template <u32 N, typename IndexOf>
    __device__ void offer(u32 row, const float (&scores)[N], IndexOf index_of) const {
        const u32 floor = args.states[row].floor;
        u32 left = 0;
#pragma unroll
        for (u32 j = 0; j < N; j++) {
            const bool beats = key_of(scores[j], args.by_magnitude) > floor;
            left |= u32(args.first_tile ? index_of(j) < count : beats) << j;
        }
        if (!left) return;

        u32 next = args.first_tile ? 0 : atomicAdd(&args.counts[row], u32(__popc(left)));
        for (; left; left &= left - 1) {
            const u32 lowest = __ffs(left) - 1, index = index_of(lowest);
            Entry entry = {scores[0], args.first_atom + atom(index)};
            // An index that is known only at run time would move the scores out of registers.
#pragma unroll
            for (u32 j = 1; j < N; j++) entry.score = j == lowest ? scores[j] : entry.score;
            if (args.later_page && rank_of(entry, args.by_magnitude) >= args.states[row].ceiling)
                entry = vacant();
            const u32 place = args.first_tile ? before + index : next++;
            args.candidates[u64(row) * args.capacity + place] = entry;
        }
    }
};
