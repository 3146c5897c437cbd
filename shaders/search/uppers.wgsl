// The bits of upper bounds on four merits, given estimates of the dot products, the most by which those
// can be wrong, and the bits of the biases.
fn upper_bounds(estimates: vec4f, slack: vec4f, bias: vec4u) -> vec4u {
    let margin = 0x1p-20f * bitcast<vec4f>(min(bias & vec4(MAGNITUDE), vec4(INFINITY - 1)));
    let scores = bitcast<vec4u>(estimates + bitcast<vec4f>(bias));
    let merits = bitcast<vec4f>(scores & vec4(select(~0u, MAGNITUDE, args.by_magnitude != 0)));
    return bitcast<vec4u>(merits + (slack + margin));
}
