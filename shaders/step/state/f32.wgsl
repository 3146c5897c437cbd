// Moments in f32.

const SPAN = 4u;

fn load_moment(slot: u32, i: u32) -> vec4f {
    return load(slot, i);
}

fn keep_moment(slot: u32, i: u32, x: vec4f) {
    store(slot, i, x);
}
