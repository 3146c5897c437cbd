// Divides each matrix by its norm, or by eps if that is more.

@group(0) @binding(3) var<storage, read_write> normalised: array<f32>;

var<workgroup> total: Norm;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = span_of(workgroup_index(here.id, here.grid));
    if span.matrix >= args.matrices {
        return;
    }
    let joined = join_partials(thread, span.matrix * args.partials, 1u, args.partials);
    if thread == 0 {
        total = joined;
    }
    let norm = workgroupUniformLoad(&total);

    // A norm of large numbers may be beyond f32, so there everything is scaled down first.
    let is_large = is_positive(norm.sums.z);
    let ordinary = scaled_down(sqrt(norm.sums.y));
    let length = bitcast<u32>(select(length_of(norm, 1.0), sqrt(norm.sums.z + ordinary * ordinary), is_large));
    let least = bitcast<u32>(select(args.a, scaled_down(args.a), is_large));
    let divisor = bitcast<f32>(select(norm.largest, max(length, least), norm.largest < INFINITY));

    let start = span.matrix * args.len;
    for (var i = start + span.first + thread; i < start + span.end; i += THREADS) {
        let bits = bitcast<u32>(given[args.from_at + i]);
        let lowered = (bits & SIGN) | bitcast<u32>(scaled_down(bitcast<f32>(bits & MAGNITUDE)));
        normalised[args.to_at + i] = bitcast<f32>(select(bits, lowered, is_large && norm.largest < INFINITY)) / divisor;
    }
}
