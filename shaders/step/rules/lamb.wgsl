// LAMB's second pass. `lamb_moments` has moved the moments, and `lamb_trust` found the ratio.

fn raw_update(p: vec4f, m: vec4f, v: vec4f) -> vec4f {
    return with_decay(tensor.rate * m / (sqrt(v) + tensor.eps), c.weight_decay, p);
}

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    let u = raw_update(p, load_moment(MOMENT_1, i), load_moment(MOMENT_2, i));
    return p - (c.lr * tensor.trust_ratio * scale) * u;
}
