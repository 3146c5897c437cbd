// Copies the chosen rows, for the next round's search. One thread for each element.

@group(0) @binding(1) var<storage, read> chosen: array<u32>;
@group(0) @binding(2) var<storage, read> centred: array<f32>;
@group(0) @binding(3) var<storage, read_write> taken: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i < args.rows * args.width {
        taken[i] = centred[chosen[i / args.width] * args.width + i % args.width];
    }
}
