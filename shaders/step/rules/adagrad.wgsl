// AdaGrad. The learning rate's decay is folded into the tensor's `rate`.

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    let g = with_decay(gradient(i), c.weight_decay, p);
    let before = select(load_moment(MOMENT_1, i), vec4(c.initial_sum), tensor.step == 1);
    let sum = store_moment(MOMENT_1, i, second_moment(1.0, before, 1.0, g, g));
    return p - (tensor.rate * scale) * g / (sqrt(sum) + tensor.eps);
}
