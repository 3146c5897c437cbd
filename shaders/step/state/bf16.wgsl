// Moments in bf16, rounded at random so that changes too small to show still add up.

const SPAN = 4u;

fn load_moment(slot: u32, i: u32) -> vec4f {
    return from_halves(BF16, load_halves(slot, i));
}

fn keep_moment(slot: u32, i: u32, x: vec4f) {
    store_halves(slot, i, dithered(x, noise(i)));
}
