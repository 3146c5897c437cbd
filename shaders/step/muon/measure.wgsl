// A partial norm of each span.

@group(0) @binding(2) var<storage, read_write> partials: array<Norm>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = span_of(workgroup_index(here.id, here.grid));
    if span.matrix >= args.matrices {
        return;
    }
    let start = args.from_at + span.matrix * args.len;
    var norm = Norm();
    for (var i = span.first + 4 * thread; i < span.end; i += 4 * THREADS) {
        let lanes = i + vec4(0u, 1u, 2u, 3u);
        let at = start + min(lanes, vec4(span.end - 1));
        let four = vec4(given[at.x], given[at.y], given[at.z], given[at.w]);
        norm = join(norm, norm_of(four, lanes < vec4(span.end)));
    }
    norm = join_workgroup(thread, norm);
    if thread == 0 {
        partials[span.matrix * args.partials + args.first_partial + span.index] = norm;
    }
}
