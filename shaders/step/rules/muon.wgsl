// Muon's second pass. The iteration has left `r·X` as the direction.

fn moved_momentum(i: u32, g: vec4f) -> vec4f {
    return c.momentum * load_moment(MOMENT_1, i) + c.one_minus_momentum * g;
}

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    store_moment(MOMENT_1, i, moved_momentum(i, gradient(i)));
    return descend(p, (tensor.rate * scale) * load(DIRECTION, i), c.decay, scale);
}
