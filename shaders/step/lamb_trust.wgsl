// Finishes LAMB's two norms and forms the trust ratio. One workgroup for each tensor.

// Thread 0 writes the record, so it alone reads it from the table.
var<workgroup> shared_tensor: TensorRecord;

fn trust_ratio(weights: f32, update: f32, limit: f32) -> f32 {
    if is_zero(limit) || !is_positive(weights) || !is_positive(update) {
        return 1.0;
    }
    // Compared by their bits, the NaN of ∞/∞ is over the limit too.
    return bitcast<f32>(min(bitcast<u32>(weights / update), bitcast<u32>(limit)));
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    if thread == 0 {
        shared_tensor = tensor_at(index);
    }
    var tensor = workgroupUniformLoad(&shared_tensor);
    let wanted = tensor.action == APPLY && group_at(tensor.group).family == LAMB;
    let count = select(0u, tensor.partials, wanted);
    let weights = join_partials(thread, 2 * tensor.first_partial, 2u, count);
    let update = join_partials(thread, 2 * tensor.first_partial + 1, 2u, count);

    if wanted && thread == 0 {
        let limit = coefficients_of(tensor.group).max_trust_ratio;
        tensor.weights_norm = finish(weights, 1.0);
        tensor.update_norm = finish(update, 1.0);
        tensor.trust_ratio = trust_ratio(tensor.weights_norm, tensor.update_norm, limit);
        set_tensor(index, tensor);
    }
}
