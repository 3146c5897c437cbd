// After a step, restores each decoder row's length and moves its patience.
// One workgroup for each atom of the piece.

@group(0) @binding(1) var<storage, read> guard: GuardState;
@group(0) @binding(2) var<storage, read_write> decoder: array<f32>;
@group(0) @binding(3) var<storage, read_write> patience: array<f32>;
@group(0) @binding(4) var<storage, read_write> lengths: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let atom = workgroup_index(here.id, here.grid);
    if atom >= args.atoms || guard.skip != 0 {
        return;
    }
    let end = (atom + 1) * args.width;
    var own = 0.0;
    for (var i = atom * args.width + thread; i < end; i += THREADS) {
        own += decoder[i] * decoder[i];
    }
    let squares = workgroup_sum(thread, own);
    let wanted = lengths[args.first_atom + atom];
    let factor = select(1.0, wanted * (1.0 / sqrt(squares)), is_positive(squares));
    for (var i = atom * args.width + thread; i < end; i += THREADS) {
        decoder[i] *= factor;
    }

    if thread == 0 {
        let left = patience[args.first_atom + atom];
        let less = left - f32(args.rows);
        let unfired = select(0.0, less, is_positive(less));
        patience[args.first_atom + atom] = select(unfired, args.dead_after, is_positive(-left));
    }
}
