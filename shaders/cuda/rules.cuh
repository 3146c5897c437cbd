// Each rule's formula for one element: an overload of `rule` that moves its moments and its weight.
#pragma once
#include "table.cuh"

struct Element {
    const TensorRecord& tensor;
    // The gradient is unscaled, clipped, and negated under `maximize`.
    float p, g;
    // Those that the rule does not keep are 0, and are not stored.
    float moments[MAX_MOMENTS];
    u32 kept;
    // What its column multiplies the learning rate by.
    float scale;

    __device__ bool has(u32 moment) const { return moment < kept; }

    // Stores a moment, with 0 for a subnormal, and returns what it stored.
    __device__ float set_moment(u32 moment, float x) {
        return moments[moment] = fabsf(x) < MIN_NORMAL ? 0 : x;
    }

    // The tensor's rate under the column scale.
    __device__ float rate() const { return tensor.rate * scale; }

    // Takes from the weight the sum of `update` and its share `decay` under the column scale.
    __device__ void descend(float update, float decay) { p -= with_decay(update, decay * scale); }

    // `share·g²`, for a moment whose root will divide `dividend`. It neither overflows early nor,
    // under a tiny eps, underflows while there is something to divide.
    __device__ float square(float share, float g, float dividend) const {
        const u32 power = __float_as_uint(share) & INFINITE;
        const float rest = __uint_as_float(__float_as_uint(share) - power + 0x3f800000);
        const bool matters =
            __float_as_uint(tensor.eps) < TINY_EPS_BITS && fabsf(dividend) >= MIN_NORMAL;
        return most(matters ? MIN_NORMAL : 0, __uint_as_float(power) * g * g * rest);
    }

    // `x + weight_decay·p`, even where the decay is 0 and the weight infinite.
    __device__ float with_decay(float x, float weight_decay) const {
        return weight_decay != 0 ? x + weight_decay * p : x;
    }
};

__device__ inline void rule(const AdamCoefficients& c, Element& e) {
    const float g = e.with_decay(e.g, c.weight_decay);
    const float m = e.set_moment(0, c.beta1 * e.moments[0] + c.one_minus_beta1 * g);
    float v = e.set_moment(1, c.beta2 * e.moments[1] + e.square(c.one_minus_beta2, g, m));
    if (e.has(2)) v = e.set_moment(2, most(e.moments[2], v));
    e.descend(e.rate() * m / (sqrtf(v) + e.tensor.eps), c.decay);
}

__device__ inline void rule(const SgdCoefficients& c, Element& e) {
    float g = e.with_decay(e.g, c.weight_decay);
    if (e.has(0)) {
        const float later = c.momentum * e.moments[0] + c.one_minus_dampening * g;
        const float b = e.set_moment(0, e.tensor.step == 1 ? g : later);
        g = c.nesterov ? g + c.momentum * b : b;
    }
    e.p -= e.rate() * g;
}

__device__ inline void rule(const AdaGradCoefficients& c, Element& e) {
    const float g = e.with_decay(e.g, c.weight_decay);
    const float before = e.tensor.step == 1 ? c.initial_sum : e.moments[0];
    const float sum = e.set_moment(0, before + e.square(1, g, g));
    e.p -= e.rate() * g / (sqrtf(sum) + e.tensor.eps);
}

__device__ inline void rule(const RmsPropCoefficients& c, Element& e) {
    const float g = e.with_decay(e.g, c.weight_decay);
    float v = e.set_moment(0, c.alpha * e.moments[0] + e.square(c.one_minus_alpha, g, g));
    if (c.centered) {
        const float moved = c.one_minus_alpha * g;
        // An index that is known only at run time would move the moments out of registers.
        const float mean = c.has_momentum ? e.set_moment(2, c.alpha * e.moments[2] + moved)
                                          : e.set_moment(1, c.alpha * e.moments[1] + moved);
        // In this order, a NaN stays one.
        v = most(0.0f, v - mean * mean);
    }
    float b = g / (sqrtf(v) + e.tensor.eps);
    if (c.has_momentum) b = e.set_moment(1, c.momentum * e.moments[1] + b);
    e.p -= e.rate() * b;
}

__device__ inline void rule(const LionCoefficients& c, Element& e) {
    const float direction = c.beta1 * e.moments[0] + c.one_minus_beta1 * e.g;
    const float sign = direction > 0 ? 1 : direction < 0 ? -1 : fabsf(direction);
    e.set_moment(0, c.beta2 * e.moments[0] + c.one_minus_beta2 * e.g);
    e.descend(e.rate() * sign, c.decay);
}

__device__ inline float raw_update(const LambCoefficients& c, const Element& e) {
    const float u = e.tensor.rate * e.moments[0] / (sqrtf(e.moments[1]) + e.tensor.eps);
    return e.with_decay(u, c.weight_decay);
}

// LAMB's first pass, which returns the raw update.
__device__ inline float first_pass(const LambCoefficients& c, Element& e) {
    const float m = e.set_moment(0, c.beta1 * e.moments[0] + c.one_minus_beta1 * e.g);
    e.set_moment(1, c.beta2 * e.moments[1] + e.square(c.one_minus_beta2, e.g, m));
    return raw_update(c, e);
}

// LAMB's second pass.
__device__ inline void rule(const LambCoefficients& c, Element& e) {
    e.p -= c.lr * e.tensor.trust_ratio * e.scale * raw_update(c, e);
}

// Moves Muon's moment, and returns `U`.
__device__ inline float first_pass(const MuonCoefficients& c, Element& e) {
    const float m = e.set_moment(0, c.momentum * e.moments[0] + c.one_minus_momentum * e.g);
    return c.ahead * m + c.one_minus_ahead * e.g;
}

// Muon's second pass. Its direction is in the place of a third moment.
__device__ inline void rule(const MuonCoefficients& c, Element& e) {
    first_pass(c, e);
    e.descend(e.rate() * e.moments[2], c.decay);
}

// A family that has no overload above does not compile.
__device__ inline void apply_rule(const GroupConstants& group, Element& e) {
#define APPLY_IF(family, Coefficients) \
    case family:                       \
        return rule(coefficients_of<Coefficients>(group), e);
    switch (group.family) { EACH_FAMILY(APPLY_IF) }
}
