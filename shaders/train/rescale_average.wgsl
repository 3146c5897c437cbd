// Takes a bias's average into the unit or back. One thread for each of its `args.width` numbers.

@group(0) @binding(1) var<storage, read_write> average: array<f32>;
@group(0) @binding(2) var<storage, read_write> unit: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i < args.width {
        average[i] *= unit_factors(unit[0]).x;
    }
}
