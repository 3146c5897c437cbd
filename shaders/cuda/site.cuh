// What the stages that give a block to each chunk have in common.
#pragma once
#include "table.cuh"

// A block's chunk, and this step's numbers for it. Every branch on these is the same for the block.
struct Site {
    ChunkRecord chunk;
    TensorRecord tensor;
    GroupConstants group;
    RowsRecord rows;
    const u32* rows_table;
    // Null for those that it lacks.
    u32* arrays[SLOTS];

    __device__ bool has(Slot slot) const { return arrays[slot] != nullptr; }

    __device__ bool is_fixed(Slot slot) const {
        return slot == GRADIENT && chunk.packings[slot] == I32;
    }

    // Words in fixed point are moved as those of f32 are.
    __device__ Packing packing(Slot slot) const {
        return slot == AVERAGE || is_fixed(slot) ? F32 : Packing(chunk.packings[slot]);
    }

    // Elements from `len` on are neither read nor written.
    __device__ Quad read(Slot slot, u32 i, u32 len) const {
        const Quad quad = has(slot) ? load(packing(slot), arrays[slot], i, len) : Quad{};
        return is_fixed(slot) ? from_fixed(quad) : quad;
    }

    __device__ void write(Slot slot, u32 i, u32 len, Quad quad,
                          Noise noise = Noise::nearest()) const {
        if (has(slot)) store(packing(slot), arrays[slot], i, len, quad, noise);
    }

    __device__ Noise noise(u32 i) const { return Noise::at(tensor.step, chunk.first_block, i); }

    __device__ u32 moments() const { return has(MOMENT_1) + has(MOMENT_2) + has(MOMENT_3); }

    // A bit for each active element among the `most` from `first` on, which is at most 32.
    __device__ u32 active_lanes(u32 first, u32 most) const {
        const u32 count = first < chunk.len ? least(most, chunk.len - first) : 0;
        if (rows.width == 0) return low_bits(count);
        u32 row = chunk.first_row + (chunk.first_column + first) / rows.width, lanes = 0;
        u32 end = rows.width - (chunk.first_column + first) % rows.width;
        for (u32 start = 0; start < count; row++, start = end, end += rows.width) {
            if (rows_table[rows.bits_at + row / 32] >> row % 32 & 1)
                lanes |= low_bits(least(end, count)) >> start << start;
        }
        return lanes;
    }

    // Of elements i to i+3, with 0 for those whose bit of `lanes` is clear.
    __device__ Quad gradient(u32 i, u32 lanes) const {
        Quad quad = read(GRADIENT, i, lanes && !rows.gradient_at ? chunk.len : 0);
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            if (!(lanes >> k & 1)) {
                quad.x[k] = 0;
            } else if (rows.gradient_at) {
                quad.x[k] = given_gradient(chunk.first_column + i + k);
            }
        }
        return quad;
    }

    // For an active element, counted from the start of the chunk's first row.
    __device__ float given_gradient(u32 at) const {
        const u32 row = chunk.first_row + at / rows.width;
        const u32 before = rows_table[rows.bits_at + row / 32] & low_bits(row % 32);
        const u32 rank = rows_table[rows.ranks_at + row / 32] + __popc(before);
        return __uint_as_float(rows_table[rows.gradient_at + rank * rows.width + at % rows.width]);
    }
};

// In shared memory, where it costs the threads no registers.
__device__ inline const Site& enter(const StepArgs& args) {
    __shared__ Site site;
    const ChunkRecord& chunk = args.chunks[blockIdx.x];
    if (threadIdx.x == 0) {
        site.chunk = chunk;
        site.tensor = args.tensors[chunk.tensor];
        site.group = args.groups[site.tensor.group];
        site.rows = args.rows ? args.rows[chunk.tensor] : RowsRecord{};
        site.rows_table = reinterpret_cast<const u32*>(args.rows);
    }
    if (threadIdx.x < SLOTS) {
        const u64 base = args.bases[u64(chunk.tensor) * SLOTS + threadIdx.x];
        site.arrays[threadIdx.x] =
            reinterpret_cast<u32*>(base ? base + chunk.offsets[threadIdx.x] : 0);
    }
    __syncthreads();
    return site;
}
