// Adds each atom's terms to its gradients. One thread for each element of the piece.

@group(0) @binding(1) var<storage, read> groups: array<u32>;
@group(0) @binding(2) var<storage, read> terms: array<Term>;
@group(0) @binding(3) var<storage, read> centred: array<f32>;
@group(0) @binding(4) var<storage, read> errors: array<f32>;
@group(0) @binding(5) var<storage, read> decoder: array<f32>;
@group(0) @binding(6) var<storage, read_write> encoder_gradient: array<f32>;
@group(0) @binding(7) var<storage, read_write> decoder_gradient: array<f32>;
@group(0) @binding(8) var<storage, read_write> bias_gradient: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let atom = i / args.width;
    let column = i % args.width;
    if atom >= args.atoms || groups[group_at(atom) + 1] == 0 {
        return;
    }
    let first = groups[group_at(atom)];
    let end = first + groups[group_at(atom) + 1];

    var sums = vec4f();
    for (var place = first; place < end; place++) {
        let term = terms[place];
        let at = term.row * args.width + column;
        sums += vec4(term.encoder * centred[at], term.decoder * errors[at], term.along, term.encoder);
    }
    encoder_gradient[i] += sums.x;
    decoder_gradient[i] += sums.y - sums.z * decoder[i];
    if column == 0 {
        bias_gradient[args.first_atom + atom] += sums.w;
    }
}
