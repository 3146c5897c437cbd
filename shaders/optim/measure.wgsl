// The first stage of the gradients' norm: one partial norm for each chunk.

@group(0) @binding(2) var<storage, read_write> partials: array<Norm>;

@compute @workgroup_size(THREADS)
fn main(here: Invocation) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    enter_chunk(index);

    var norm = Norm();
    if tensor.excluded == 0 {
        for (var i = 4 * here.thread; i < chunk.len; i += 4 * THREADS) {
            norm = join(norm, norm_of(load(GRADIENT, i), inside(i)));
        }
    }
    norm = join_workgroup(here.thread, norm);
    if here.thread == 0 {
        partials[chunk.partial] = norm;
    }
}
