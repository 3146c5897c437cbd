// Unless the step was skipped, copies part of its batch among the recent rows. One thread for each of
// its `args.width` numbers.

@group(0) @binding(1) var<storage, read> batch: array<f32>;
@group(0) @binding(2) var<storage, read> guard: GuardState;
@group(0) @binding(3) var<storage, read_write> recent: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i < args.width && guard.skip == 0 {
        recent[args.first_pick + i] = batch[args.at + i];
    }
}
