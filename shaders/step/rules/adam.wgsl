// Adam and AdamW. Both bias corrections are folded into the tensor's `rate` and `eps`.

fn rule(i: u32, p: vec4f, scale: vec4f) -> vec4f {
    let g = with_decay(gradient(i), c.weight_decay, p);
    let m = store_moment(MOMENT_1, i, c.beta1 * load_moment(MOMENT_1, i) + c.one_minus_beta1 * g);
    var v = store_moment(MOMENT_2, i, second_moment(c.beta2, load_moment(MOMENT_2, i), c.one_minus_beta2, g, m));
    if has(MOMENT_3) {
        let highest = load_moment(MOMENT_3, i);
        // Neither is negative. A NaN in either gives way to the new value.
        let stays = (magnitude_bits(highest) > magnitude_bits(v)) & !is_nan(highest);
        v = store_moment(MOMENT_3, i, select(v, highest, stays));
    }
    return descend(p, (tensor.rate * scale) * m / (sqrt(v) + tensor.eps), c.decay, scale);
}
