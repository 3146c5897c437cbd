// `aI + bG`, to which a product then adds `cG²`.

@group(0) @binding(2) var<storage, read_write> begun: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let span = span_of(workgroup_index(here.id, here.grid));
    if span.matrix >= args.matrices {
        return;
    }
    let start = span.matrix * args.len;
    for (var i = span.first + thread; i < span.end; i += THREADS) {
        let diagonal = select(0.0, args.a, (args.phase + i) % (args.side + 1) == 0);
        begun[args.to_at + start + i] = args.b * given[args.from_at + start + i] + diagonal;
    }
}
