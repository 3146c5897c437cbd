// Adds each row's picks in one piece of the decoder to its error. One thread for each element.
// An error starts as minus the centred row, and the auxiliary picks add to what the others left.

@group(0) @binding(1) var<storage, read> atoms: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read> decoder: array<f32>;
@group(0) @binding(4) var<storage, read> centred: array<f32>;
@group(0) @binding(5) var<storage, read_write> errors: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let row = i / args.width;
    if row >= args.rows {
        return;
    }
    var error = select(errors[i], -centred[i], args.sums == ERRORS && args.first_atom == 0);
    for (var pick = row * args.stride; pick < (row + 1) * args.stride; pick++) {
        if is_active(atoms[pick], scores[pick]) {
            let start = (atoms[pick] - args.first_atom) * args.width;
            error += scores[pick] * decoder[start + i % args.width];
        }
    }
    errors[i] = error;
}
