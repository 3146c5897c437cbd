// Flags the atoms that fired, with a patience that `normalise_decoder` knows by its sign.
// One thread for each pick.

@group(0) @binding(1) var<storage, read> picks: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read> guard: GuardState;
@group(0) @binding(4) var<storage, read_write> patience: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let pick = workgroup_index(here.id, here.grid) * THREADS + thread;
    if pick < args.rows * args.stride && guard.skip == 0 && is_positive(scores[pick]) {
        atomicStore(&patience[picks[pick]], bitcast<u32>(-1.0f));
    }
}
