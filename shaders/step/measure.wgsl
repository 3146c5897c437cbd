// The first stage of the gradients' norm: one partial norm for each chunk.

@group(0) @binding(2) var<storage, read_write> partials: array<Norm>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    enter_chunk(index);

    var norm = Norm();
    if tensor.excluded == 0 {
        for (var i = first_quad(thread); i < chunk.len; i = next_quad(i)) {
            if visit(i) {
                norm = join(norm, norm_of(load_gradient(i), is_active(i)));
            }
        }
    }
    norm = join_workgroup(thread, norm);
    if thread == 0 {
        partials[chunk.partial] = norm;
    }
}
