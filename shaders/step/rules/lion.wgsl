// Lion.

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    let g = gradient(i);
    let m = load_moment(MOMENT_1, i);
    store_moment(MOMENT_1, i, c.beta2 * m + c.one_minus_beta2 * g);
    return descend(p, (tensor.rate * scale) * sign_of(c.beta1 * m + c.one_minus_beta1 * g), c.decay, scale);
}
