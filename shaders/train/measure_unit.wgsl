// Until a step has been applied, makes the unit the power of two that is nearest to the root of the
// batch's variance for each row, if it has any. One thread.

@group(0) @binding(1) var<storage, read> tally: Tally;
@group(0) @binding(2) var<storage, read> guard: GuardState;
@group(0) @binding(3) var<storage, read_write> unit: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let is_normal = bitcast<u32>(tally.variance) - MIN_NORMAL < INFINITY - MIN_NORMAL;
    if thread == 0 && guard.applied == 0 && is_normal {
        let exponent = ((bitcast<u32>(tally.variance / f32(args.rows)) >> 23) + 128) / 2;
        unit[0] = clamp(exponent, 127 - UNIT_REACH, 127 + UNIT_REACH) << 23;
    }
}
