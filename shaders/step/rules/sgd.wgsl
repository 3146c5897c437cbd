// SGD. It has a moment only if it has momentum.

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    var g = with_decay(gradient(i), p);
    if has(MOMENT_1) {
        let later = group.beta1 * load_moment(MOMENT_1, i) + group.gain1 * g;
        let momentum = store_moment(MOMENT_1, i, select(later, g, tensor.step == 1));
        g = select(momentum, g + group.beta1 * momentum, group.nesterov != 0);
    }
    return p - (tensor.rate * scale) * g;
}
