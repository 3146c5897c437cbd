// The gradients of the encoder and of its bias. One thread for four columns of each atom.

@group(0) @binding(3) var<storage, read> centred: array<f32>;
@group(0) @binding(4) var<storage, read_write> gradient: array<f32>;
@group(0) @binding(5) var<storage, read_write> bias_gradient: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i >= args.atoms * quarter() {
        return;
    }
    let own = columns_of(i);
    var sums = vec4f();
    var bias = 0.0;
    for (var place = own.first; place < own.end; place++) {
        let term = terms[place];
        let at = term.row * args.width + own.indices;
        sums += term.encoder * vec4(centred[at.x], centred[at.y], centred[at.z], centred[at.w]);
        bias += term.encoder;
    }
    write_gradient(own, sums);

    if own.indices.x == 0 {
        if args.first_row > 0 {
            bias += bias_gradient[args.first_atom + own.atom];
        }
        bias_gradient[args.first_atom + own.atom] = bias;
    }
}
