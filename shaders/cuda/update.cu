// The passes that move moments and weights: load, rule, store.
#include "rules.cuh"
#include "site.cuh"

// Weights are f32 or bf16, and saying so spares the kernels the other formats' code.
__device__ inline Packing weights_packing(const Site& site) {
    return site.packing(WEIGHTS) == F32 ? F32 : BF16;
}

// LAMB's first pass: moves the moments, and measures the weights and the raw update.
KERNEL(lamb_moments, StepArgs, THREADS) {
    const Site& site = enter(args);
    if (site.tensor.action != APPLY || site.group.family != LAMB) return;

    const u32 len = site.chunk.len;
    double weights = 0, update = 0;
    walk(len, [&](u32 i) {
        const Quad p = load(weights_packing(site), site.arrays[WEIGHTS], i, len);
        const Quad g = site.read(GRADIENT, i, len);
        Quad m = site.read(MOMENT_1, i, len), v = site.read(MOMENT_2, i, len), u;
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            Element e = {site.tensor, p.x[k], g.x[k] * site.tensor.factor, {m.x[k], v.x[k]}, 2, 1};
            u.x[k] = first_pass(coefficients_of<LambCoefficients>(site.group), e);
            m.x[k] = e.moments[0], v.x[k] = e.moments[1];
        }
        site.write(MOMENT_1, i, len, m, site.noise(i));
        site.write(MOMENT_2, i, len, v, site.noise(i));
        site.write(RAW_UPDATE, i, len, u);
        weights += squares(p, 4);
        update += squares(u, quad_len(i, len));
    });
    weights = block_sum(weights), update = block_sum(update);
    if (threadIdx.x == 0) {
        args.partials[2 * u64(blockIdx.x)] = weights;
        args.partials[2 * u64(blockIdx.x) + 1] = update;
    }
}

// A change that the sum could lose is rounded at random to a whole number of the average's last
// place.
__device__ inline float unbiased(float change, float average, u32 noise) {
    const u32 bits = __float_as_uint(average) & MAGNITUDE;
    if ((__float_as_uint(change) & MAGNITUDE) + SLIGHT >= bits) return change;
    const float power = __uint_as_float(bits & INFINITE);
    return floorf(change / power * 0x1p23f + noise * 0x1p-16f) * 0x1p-23f * power;
}

// In idle rows too.
__device__ inline void move_average(const Site& site, u32 i, Quad p, Quad average) {
    const float warming = site.group.average_warm_up / (10.0f + site.tensor.step);
    const float rate = most(site.group.average_rate, warming);
    const Noise noise = site.noise(i);
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        float& x = average.x[k];
        x += unbiased(rate * (p.x[k] - x), x, noise[k]);
    }
    site.write(AVERAGE, i, site.chunk.len, average);
}

// Writes the elements whose bits are set in `lanes`.
__device__ inline void write_lanes(const Site& site, Slot slot, u32 i, u32 lanes, Quad quad) {
    const Packing packing = site.packing(slot) == F32   ? F32
                            : site.packing(slot) == F16 ? F16
                                                        : BF16;
    if (!site.has(slot) || !lanes) return;
    if (lanes != 15) {
        const Quad old = load(packing, site.arrays[slot], i, site.chunk.len);
#pragma unroll
        for (u32 k = 0; k < 4; k++) quad.x[k] = lanes >> k & 1 ? quad.x[k] : old.x[k];
    }
    store(packing, site.arrays[slot], i, site.chunk.len, quad);
}

// `lanes` has a bit for each of the four elements that is active. With a `len` of 0, the thread
// touches no moment.
__device__ inline void update_quad(const Site& site, const float* scales, u32 i, u32 lanes,
                                   u32 len) {
    const GroupConstants& group = site.group;
    const bool moves_moments = group.family != LAMB;
    const Quad g = moves_moments ? site.gradient(i, lanes) : Quad{};
    const u32 weights_len = lanes || site.has(AVERAGE) ? site.chunk.len : 0;
    Quad p = load(weights_packing(site), site.arrays[WEIGHTS], i, weights_len);
    Quad m = site.read(MOMENT_1, i, len), v = site.read(MOMENT_2, i, len);
    Quad third = site.read(MOMENT_3, i, len);
    const Quad average = site.read(AVERAGE, i, site.chunk.len);

#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        if (!(lanes >> k & 1)) continue;
        const float scale =
            group.scales ? scales[(site.chunk.first_scale + i + k) % group.scales] : 1;
        const float gradient = g.x[k] * site.tensor.factor;
        Element e = {site.tensor,    p.x[k], gradient, {m.x[k], v.x[k], third.x[k]},
                     site.moments(), scale};
        apply_rule(group, e);
        p.x[k] = e.p, m.x[k] = e.moments[0], v.x[k] = e.moments[1], third.x[k] = e.moments[2];
    }

    const Noise noise = site.noise(i);
    store(weights_packing(site), site.arrays[WEIGHTS], i, lanes ? len : 0, p, noise);
    if (moves_moments) {
        site.write(MOMENT_1, i, len, m, noise);
        site.write(MOMENT_2, i, len, v, noise);
        site.write(MOMENT_3, i, len, third, noise);
    }
    if (site.has(AVERAGE)) move_average(site, i, p, average);
    write_lanes(site, COPY, i, lanes, p);
}

KERNEL(update, StepArgs, THREADS, 3) {
    const Site& site = enter(args);
    if (site.tensor.action == LEAVE || (site.group.family == LAMB && site.has(RAW_UPDATE))) return;
    if (site.group.family == MUON && !args.is_wave) return;
    walk(site.chunk.len, [&](u32 i) {
        const u32 lanes = site.active_lanes(i, 4);
        u32 len = site.chunk.len;
        if (site.rows.width != 0) {
            if (!site.has(AVERAGE) && !warp_max<WARP>(lanes)) return;
            // A block of bytes is stored whole, by its eight threads.
            const u32 in_block = warp_max<BLOCK / 4>(lanes);
            if (!(site.packing(MOMENT_1) > BF16 ? in_block : lanes)) len = 0;
        }
        if (site.tensor.action == APPLY)
            update_quad(site, args.scales + site.group.first_scale, i, lanes, len);
        if (site.group.zero_gradients && !site.rows.gradient_at)
            write_lanes(site, GRADIENT, i, lanes, Quad{});
    });
}
