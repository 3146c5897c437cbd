// 16 bits of noise for each of elements i to i+3, which depend only on their place and their step.

fn hash(seed: u32) -> u32 {
    var x = (seed ^ (seed >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return x ^ (x >> 16);
}

fn noise(i: u32) -> vec4u {
    let of_block = hash(hash(tensor.step) ^ (chunk.first_block + i / BLOCK));
    return (of_block + (i % BLOCK + LANES) * NOISE_STRIDE) & vec4(0xffffu);
}
