// The passes that move moments and weights: load, rule, store.
#include "rules.cuh"

// A block's chunk, and this step's numbers for it. Every branch on these is the same for the block.
struct Site {
    ChunkRecord chunk;
    TensorRecord tensor;
    GroupConstants group;

    __device__ bool has(Slot slot) const { return chunk.arrays[slot] != nullptr; }

    __device__ Packing packing(Slot slot) const {
        return slot == WEIGHTS || slot == AVERAGE ? F32 : Packing(chunk.packings[slot]);
    }

    __device__ Quad read(Slot slot, u32 i) const {
        return has(slot) ? load(packing(slot), chunk.arrays[slot], i, chunk.len) : Quad{};
    }

    __device__ void write(Slot slot, u32 i, Quad quad, Noise noise = Noise::nearest()) const {
        if (has(slot)) store(packing(slot), chunk.arrays[slot], i, chunk.len, quad, noise);
    }

    __device__ Noise noise(u32 i) const { return Noise::at(tensor.step, chunk.first_block, i); }

    __device__ u32 moments() const { return has(MOMENT_1) + has(MOMENT_2) + has(MOMENT_3); }
};

// In shared memory, where it costs the threads no registers.
__device__ inline const Site& enter(const StepArgs& args) {
    __shared__ Site site;
    if (threadIdx.x == 0) {
        site.chunk = args.chunks[blockIdx.x];
        site.tensor = args.tensors[site.chunk.tensor];
        site.group = args.groups[site.tensor.group];
    }
    __syncthreads();
    return site;
}

// LAMB's first pass: moves the moments, and measures the weights and the raw update.
KERNEL(lamb_moments, StepArgs, THREADS) {
    const Site& site = enter(args);
    if (site.tensor.action != APPLY || site.group.family != LAMB) return;

    double weights = 0, update = 0;
    walk(site.chunk.len, [&](u32 i) {
        const Quad p = site.read(WEIGHTS, i), g = site.read(GRADIENT, i);
        Quad m = site.read(MOMENT_1, i), v = site.read(MOMENT_2, i), u;
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            Element e = {site.tensor, p.x[k], g.x[k] * site.tensor.factor, {m.x[k], v.x[k]}, 2, 1};
            u.x[k] = first_pass(coefficients_of<LambCoefficients>(site.group), e);
            m.x[k] = e.moments[0], v.x[k] = e.moments[1];
        }
        site.write(MOMENT_1, i, m, site.noise(i));
        site.write(MOMENT_2, i, v, site.noise(i));
        site.write(RAW_UPDATE, i, u);
        weights += squares(p, 4);
        update += squares(u, quad_len(i, site.chunk.len));
    });
    weights = block_sum(weights), update = block_sum(update);
    if (threadIdx.x == 0) {
        args.partials[2 * u64(blockIdx.x)] = weights;
        args.partials[2 * u64(blockIdx.x) + 1] = update;
    }
}

__device__ inline void update_quad(const Site& site, const float* scales, u32 i) {
    const GroupConstants& group = site.group;
    const bool moves_moments = group.family != LAMB;
    const Quad g = moves_moments ? site.read(GRADIENT, i) : Quad{};
    Quad p = site.read(WEIGHTS, i), m = site.read(MOMENT_1, i), v = site.read(MOMENT_2, i);
    Quad third = site.read(MOMENT_3, i), average = site.read(AVERAGE, i);

#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        const float scale =
            group.scales ? scales[(site.chunk.first_scale + i + k) % group.scales] : 1;
        const float gradient = g.x[k] * site.tensor.factor;
        Element e = {site.tensor,    p.x[k], gradient, {m.x[k], v.x[k], third.x[k]},
                     site.moments(), scale};
        const float last = __float_as_uint(average.x[k]) == NO_AVERAGE ? e.p : average.x[k];
        apply_rule(group, e);
        p.x[k] = e.p, m.x[k] = e.moments[0], v.x[k] = e.moments[1], third.x[k] = e.moments[2];
        average.x[k] = last + group.average_rate * (p.x[k] - last);
    }

    site.write(WEIGHTS, i, p);
    site.write(AVERAGE, i, average);
    site.write(COPY, i, p);
    if (moves_moments) {
        const Noise noise = site.noise(i);
        site.write(MOMENT_1, i, m, noise);
        site.write(MOMENT_2, i, v, noise);
        site.write(MOMENT_3, i, third, noise);
    }
}

KERNEL(update, StepArgs, THREADS, 3) {
    const Site& site = enter(args);
    if (site.tensor.action == LEAVE || (site.group.family == LAMB && site.has(RAW_UPDATE))) return;
    walk(site.chunk.len, [&](u32 i) {
        if (site.tensor.action == APPLY) update_quad(site, args.scales + site.group.first_scale, i);
        if (site.group.zero_gradients) site.write(GRADIENT, i, Quad{});
    });
}
