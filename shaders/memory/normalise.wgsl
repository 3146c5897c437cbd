// Scales vectors to unit length, for cosine scores. One workgroup for each vector.

@group(0) @binding(0) var<uniform> args: NormaliseArgs;
@group(0) @binding(1) var<storage, read> given: array<u32>;
@group(0) @binding(2) var<storage, read_write> unit: array<u32>;

var<workgroup> largest: atomic<u32>;
var<workgroup> squares: array<f32, THREADS>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    let start = args.from_at + index * args.width;
    if thread == 0 {
        atomicStore(&largest, 0u);
    }
    workgroupBarrier();

    var bits = 0u;
    for (var i = thread; i < args.width; i += THREADS) {
        bits = max(bits, given[start + i] & MAGNITUDE);
    }
    atomicMax(&largest, bits);
    workgroupBarrier();
    bits = atomicLoad(&largest);

    // A power of two brings the largest element near 1, so that no square overflows.
    let exponent = 127 - i32(clamp(bits >> 23, 1u, 253u));
    var sum = 0.0;
    for (var i = thread; i < args.width; i += THREADS) {
        let x = ldexp(bitcast<f32>(given[start + i]), exponent);
        sum += x * x;
    }
    squares[thread] = sum;
    workgroupBarrier();
    sum = 0.0;
    for (var i = 0u; i < THREADS; i++) {
        sum += squares[i];
    }

    let divisor = select(1.0, sqrt(sum), is_positive(sum));
    for (var i = thread; i < args.width; i += THREADS) {
        let x = ldexp(bitcast<f32>(given[start + i]), exponent) / divisor;
        // A vector that is not finite has no direction: it becomes NaN, and is never chosen.
        unit[args.to_at + index * args.width + i] = select(MAGNITUDE, bitcast<u32>(x), bits < INFINITY);
    }
}
