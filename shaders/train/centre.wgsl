// Takes the decoder's bias from each row. One thread for each element.

@group(0) @binding(1) var<storage, read> batch: array<f32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> centred: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i < args.rows * args.width {
        centred[i] = batch[args.at + i] - bias[i % args.width];
    }
}
