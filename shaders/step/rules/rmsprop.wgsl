// RMSprop. The gradient's mean follows the momentum, if there is one.

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    let g = with_decay(gradient(i), c.weight_decay, p);
    let v = store_moment(MOMENT_1, i, second_moment(c.alpha, load_moment(MOMENT_1, i), c.one_minus_alpha, g, g));
    var root = sqrt(v);
    if has(MOMENT_2) && c.centered != 0 {
        let slot = select(MOMENT_2, MOMENT_3, has(MOMENT_3));
        let mean = store_moment(slot, i, c.alpha * load_moment(slot, i) + c.one_minus_alpha * g);
        let small = is_small(v, mean);
        let m = lifted(mean, 16, small);
        root = sqrt(at_least_zero(lifted(v, 32, small) - m * m)) * select(vec4(1.0), vec4(0x1p-16f), small);
    }
    var b = g / (root + tensor.eps);
    if has(MOMENT_2) && c.has_momentum != 0 {
        b = store_moment(MOMENT_2, i, c.momentum * load_moment(MOMENT_2, i) + b);
    }
    return p - (tensor.rate * scale) * b;
}
