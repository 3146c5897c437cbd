// The update rules, one element at a time. Each moves its moments and returns the new weight.
#pragma once
#include "table.cuh"

struct Element {
    // The gradient is unscaled, clipped and pointed the right way.
    float p, g, m, v, third;
    // What its learning rate is multiplied by.
    float scale;
};

struct Rule {
    const GroupConstants& group;
    const TensorRecord& tensor;
    bool has_first, has_third;

    __device__ static float flushed(float moment) {
        return fabsf(moment) < MIN_NORMAL ? 0 : moment;
    }

    // `x + decay·p`, even where the decay is 0 and a weight infinite.
    __device__ float with_decay(float x, float p) const {
        return group.decay != 0 ? x + group.decay * p : x;
    }

    __device__ void move_moments(Element& e, float g) const {
        e.m = flushed(group.beta1 * e.m + group.gain1 * g);
        e.v = flushed(group.beta2 * e.v + group.gain2 * (g * g));
    }

    __device__ float adam(Element& e) const {
        move_moments(e, with_decay(e.g, e.p));
        if (has_third) e.third = flushed(most(e.third, e.v));
        const float root = sqrtf(has_third ? e.third : e.v);
        return e.p * (1 - group.shrink * e.scale) -
               tensor.rate * e.scale * e.m / (root + tensor.eps);
    }

    __device__ float sgd(Element& e) const {
        float g = with_decay(e.g, e.p);
        if (has_first) {
            e.m = flushed(tensor.step == 1 ? g : group.beta1 * e.m + group.gain1 * g);
            g = group.nesterov ? g + group.beta1 * e.m : e.m;
        }
        return e.p - tensor.rate * e.scale * g;
    }

    __device__ float adagrad(Element& e) const {
        const float g = with_decay(e.g, e.p);
        e.m = flushed((tensor.step == 1 ? group.fresh_moment : e.m) + g * g);
        return e.p - tensor.rate * e.scale * g / (sqrtf(e.m) + tensor.eps);
    }

    __device__ float raw_update(const Element& e) const {
        return with_decay(tensor.rate * e.m / (sqrtf(e.v) + tensor.eps), e.p);
    }

    // LAMB's second pass, whose moments have already moved.
    __device__ float lamb(const Element& e) const {
        return e.p - group.lr * tensor.trust_ratio * e.scale * raw_update(e);
    }

    __device__ float apply(Element& e) const {
        switch (group.family) {
            case ADAM:
                return adam(e);
            case SGD:
                return sgd(e);
            case ADAGRAD:
                return adagrad(e);
            default:
                return lamb(e);
        }
    }
};
