// SGD. It has a moment only if it has momentum.

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    var g = with_decay(gradient(i), c.weight_decay, p);
    if has(MOMENT_1) {
        let later = c.momentum * load_moment(MOMENT_1, i) + c.one_minus_dampening * g;
        let momentum = store_moment(MOMENT_1, i, select(later, g, tensor.step == 1));
        g = select(momentum, g + c.momentum * momentum, c.nesterov != 0);
    }
    return p - (tensor.rate * scale) * g;
}
