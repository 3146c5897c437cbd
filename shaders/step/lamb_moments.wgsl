// LAMB's first pass: moves the moments, and measures the weights and the raw update.
// One workgroup, and two partial norms, for each chunk.

@group(0) @binding(2) var<storage, read_write> partials: array<Norm>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    enter_chunk(index);
    c = coefficients_of(tensor.group);

    var weights = Norm();
    var update = Norm();
    if tensor.action == APPLY {
        for (var i = first_quad(thread); i < chunk.len; i = next_quad(i)) {
            let p = load_as(WEIGHTS_PACKING, WEIGHTS, i);
            let g = gradient(i);
            let m = store_moment(MOMENT_1, i, c.beta1 * load_moment(MOMENT_1, i) + c.one_minus_beta1 * g);
            let v = store_moment(MOMENT_2, i, second_moment(c.beta2, load_moment(MOMENT_2, i), c.one_minus_beta2, g, m));
            let u = raw_update(p, m, v);
            if has(RAW_UPDATE) {
                store(RAW_UPDATE, i, u);
            }
            weights = join(weights, norm_of(p, inside(i)));
            update = join(update, norm_of(u, inside(i)));
        }
    }
    weights = join_workgroup(thread, weights);
    update = join_workgroup(thread, update);
    if thread == 0 {
        partials[2 * chunk.partial] = weights;
        partials[2 * chunk.partial + 1] = update;
    }
}
