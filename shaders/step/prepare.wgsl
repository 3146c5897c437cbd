// Counts the step and forms its rate. One thread for each tensor.

@group(0) @binding(2) var<storage, read> guard: GuardState;
// Each tensor's updates so far, and the epoch of its group in which they were counted.
@group(0) @binding(3) var<storage, read_write> counts: array<vec2u>;

// 1 − eˣ for x ≤ 0. Near 0 the subtraction would cancel nearly every digit, so a series serves.
fn one_minus_exp(x: f32) -> f32 {
    if x < -1.0 {
        return 1.0 - exp(max(x, -80.0));
    }
    var sum = 1.0;
    for (var n = 11.0; n > 1.0; n -= 1.0) {
        sum = 1.0 + sum * x / n;
    }
    return -x * sum;
}

fn with_rate(record: TensorRecord, group: GroupConstants) -> TensorRecord {
    var tensor = record;
    let t = f32(tensor.step);
    tensor.factor = guard.factor * group.direction;
    let root_c2 = sqrt(one_minus_exp(t * group.ln_beta2));
    let corrected = group.lr * root_c2 / one_minus_exp(t * group.ln_beta1);
    tensor.rate = corrected / (1.0 + (t - 1.0) * group.lr_decay);
    // If it were flushed to 0, a weight with no gradient would get 0/0.
    let eps = group.eps * select(root_c2, 1.0, group.eps_hat != 0);
    tensor.eps = bitcast<f32>(max(bitcast<u32>(eps), MIN_NORMAL));
    return tensor;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid) * THREADS + thread;
    if index >= args.count {
        return;
    }
    var tensor = tensor_at(index);
    if tensor.group == FROZEN || tensor.excluded != 0 {
        tensor.action = LEAVE;
    } else if guard.skip != 0 {
        tensor.action = SKIP;
    } else {
        let group = group_at(tensor.group);
        let count = counts[index];
        tensor.action = APPLY;
        tensor.step = incremented(select(0u, count.x, count.y == group.epoch));
        counts[index] = vec2(tensor.step, group.epoch);
        tensor = with_rate(tensor, group);
    }
    tensor.excluded = 0;
    set_tensor(index, tensor);
}
