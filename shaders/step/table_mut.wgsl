// The table, for the stages that write to it.

@group(0) @binding(1) var<storage, read_write> table: array<u32>;

fn set_tensor(index: u32, tensor: TensorRecord) {
    store_tensor(args.tensors_at + index * TENSOR_WORDS, tensor);
}
