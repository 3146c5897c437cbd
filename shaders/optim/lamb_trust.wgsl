// Finishes LAMB's two norms and forms the trust ratio. One workgroup for each tensor.

@group(0) @binding(2) var<storage, read> partials: array<Norm>;

fn finish(norm: Norm) -> f32 {
    return select(bitcast<f32>(norm.largest), length_of(norm, 1.0), norm.largest < INFINITY);
}

fn is_positive(norm: Norm) -> bool {
    return norm.largest != 0 && norm.largest <= INFINITY;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    var tensor = tensor_at(index);
    let wanted = tensor.action == APPLY && group_at(tensor.group).family == LAMB;

    var weights = Norm();
    var update = Norm();
    for (var i = thread; wanted && i < tensor.partials; i += THREADS) {
        weights = join(weights, partials[2 * (tensor.first_partial + i)]);
        update = join(update, partials[2 * (tensor.first_partial + i) + 1]);
    }
    weights = join_workgroup(thread, weights);
    update = join_workgroup(thread, update);

    if wanted && thread == 0 {
        let limit = group_at(tensor.group).max_trust_ratio;
        tensor.weights_norm = finish(weights);
        tensor.update_norm = finish(update);
        tensor.trust_ratio = 1.0;
        if limit != 0.0 && is_positive(weights) && is_positive(update) {
            tensor.trust_ratio = min(tensor.weights_norm / tensor.update_norm, limit);
        }
        set_tensor(index, tensor);
    }
}
