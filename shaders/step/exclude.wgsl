// Marks the tensors that have no gradient this step. One thread for each.

@group(0) @binding(2) var<storage, read> excluded: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i < args.count {
        var tensor = tensor_at(excluded[i]);
        tensor.excluded = 1;
        set_tensor(excluded[i], tensor);
    }
}
