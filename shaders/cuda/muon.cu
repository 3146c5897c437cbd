// Muon's stages, but for its products and its update. `src/backend/device/muon.rs` plans them.
#include "rules.cuh"
#include "site.cuh"

// Muon's first pass, which leaves `U` as the direction and changes nothing else.
KERNEL(muon_momentum, StepArgs, THREADS) {
    const Site& site = enter(args);
    const MuonCoefficients& c = coefficients_of<MuonCoefficients>(site.group);
    const u32 len = site.tensor.action == APPLY ? site.chunk.len : 0;
    walk(len, [&](u32 i) {
        const Quad g = site.read(GRADIENT, i, len), m = site.read(MOMENT_1, i, len);
        Quad u;
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            Element e = {site.tensor, 0, g.x[k] * site.tensor.factor, {m.x[k]}, 1, 1};
            u.x[k] = first_pass(c, e);
        }
        store(F32, site.arrays[DIRECTION], i, len, u);
    });
}

// A block's share of one matrix.
struct Span {
    u32 matrix, index, first, end;

    __device__ Span(const MatricesArgs& args) {
        const u32 spans = (args.len + args.span - 1) / args.span;
        matrix = blockIdx.x / spans, index = blockIdx.x % spans;
        first = index * args.span, end = least(first + args.span, args.len);
    }
};

// A partial sum of squares of each span.
KERNEL(muon_measure, MatricesArgs, THREADS) {
    const Span span(args);
    const float* from = args.from + span.matrix * args.len;
    double sum = 0;
    for (u32 i = span.first + threadIdx.x; i < span.end; i += THREADS)
        sum += double(from[i]) * from[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        args.norms[span.matrix * args.partials + args.first_partial + span.index] = sum;
}

// Divides each matrix by its norm, or by eps if that is more.
KERNEL(muon_normalise, MatricesArgs, THREADS) {
    const Span span(args);
    double sum = 0;
    for (u32 i = threadIdx.x; i < args.partials; i += THREADS)
        sum += args.norms[span.matrix * args.partials + i];
    // In this order, a NaN stays one.
    const double factor = 1 / most(double(args.a), sqrt(block_sum(sum)));
    const u32 start = span.matrix * args.len;
    for (u32 i = start + span.first + threadIdx.x; i < start + span.end; i += THREADS)
        args.to[i] = float(args.from[i] * factor);
}

// `aI + bG`, to which a product then adds `cG²`.
KERNEL(muon_begin, MatricesArgs, THREADS) {
    const Span span(args);
    const u32 start = span.matrix * args.len;
    for (u32 i = span.first + threadIdx.x; i < span.end; i += THREADS) {
        const float diagonal = (args.phase + i) % (args.side + 1) == 0 ? args.a : 0;
        args.to[start + i] = args.b * args.from[start + i] + diagonal;
    }
}
