// Adds each row's picks in one piece of the decoder to its error, up to MAX_WALK of them.
// One thread for four columns.

@group(0) @binding(1) var<storage, read> picks: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read> decoder: array<f32>;
// The centred rows, which an error starts as minus; for the auxiliary picks, what the others left.
@group(0) @binding(4) var<storage, read> start: array<f32>;
@group(0) @binding(5) var<storage, read> starts: array<u32>;
@group(0) @binding(6) var<storage, read_write> errors: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let row = i / quarter();
    if row >= args.rows {
        return;
    }
    let columns = four_columns(i);
    let at = row * args.width + columns;
    var error = vec4(start[at.x], start[at.y], start[at.z], start[at.w]);
    error = select(error, -error, args.sums == ERRORS);
    if args.first_atom > 0 || args.first_pick > 0 {
        error = vec4(errors[at.x], errors[at.y], errors[at.z], errors[at.w]);
    }
    var slots = vec2(row, row + 1) * args.stride;
    if args.ragged > 0 {
        slots = vec2(starts[row], starts[row + 1]);
    }
    let first = slots.x + args.first_pick;
    // Shortlists come best first, so the picks that survive the ReLU are a prefix.
    for (var pick = first; pick < min(first + MAX_WALK, slots.y); pick++) {
        let score = scores[pick];
        let atom = picks[pick] - args.first_atom;
        if !is_positive(score) {
            break;
        }
        if atom < args.atoms {
            let own = atom * args.width + columns;
            error += score * vec4(decoder[own.x], decoder[own.y], decoder[own.z], decoder[own.w]);
        }
    }
    errors[at.x] = error.x;
    errors[at.y] = error.y;
    errors[at.z] = error.z;
    errors[at.w] = error.w;
}
