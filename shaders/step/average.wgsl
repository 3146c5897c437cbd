// The moving average of the weights.

// A change that the sum could lose is rounded at random to a whole number of the average's last place.
fn unbiased(change: vec4f, average: vec4f, noise: vec4u) -> vec4f {
    let power = bitcast<vec4f>(bitcast<vec4u>(average) & vec4(INFINITY));
    let places = floor(change / power * 0x1p23f + vec4f(noise) * 0x1p-16f);
    let is_slight = magnitude_bits(change) + SLIGHT < magnitude_bits(average);
    return select(change, places * 0x1p-23f * power, is_slight);
}

// `1 − decay`. Neither is negative, so their bits are in order.
fn average_rate() -> f32 {
    let warming = group.average_warm_up / (10.0 + f32(tensor.step));
    return bitcast<f32>(max(bitcast<u32>(group.average_rate), bitcast<u32>(warming)));
}

// In idle rows too.
fn move_average(i: u32, weights: vec4f, rate: f32) {
    let average = load(AVERAGE, i);
    let moved = average + unbiased(rate * (weights - average), average, noise(i));
    store_bits(AVERAGE, i, bitcast<vec4u>(moved));
}
