// The table, for the stages that write to it.

@group(0) @binding(1) var<storage, read_write> table: array<u32>;

fn set_tensor(index: u32, tensor: TensorRecord) {
    let at = tensor_start(index);
    table[at + 3] = tensor.excluded;
    table[at + 4] = tensor.action;
    table[at + 5] = tensor.step;
    table[at + 6] = bitcast<u32>(tensor.factor);
    table[at + 7] = bitcast<u32>(tensor.rate);
    table[at + 8] = bitcast<u32>(tensor.eps);
    table[at + 9] = bitcast<u32>(tensor.trust_ratio);
    table[at + 10] = bitcast<u32>(tensor.weights_norm);
    table[at + 11] = bitcast<u32>(tensor.update_norm);
}
