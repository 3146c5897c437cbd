// Muon's first pass, which leaves `U` as the direction and changes nothing else.
// One workgroup for each chunk.

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    enter_chunk(index);
    c = coefficients_of(tensor.group);

    let len = select(0u, chunk.len, tensor.action == APPLY);
    for (var i = 4 * thread; i < len; i += 4 * THREADS) {
        let g = gradient(i);
        store(DIRECTION, i, c.ahead * flush_subnormal(moved_momentum(i, g)) + c.one_minus_ahead * g);
    }
}
