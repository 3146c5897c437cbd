// The decoder's gradient, less each row's part along its atom. One thread for four columns of each.

@group(0) @binding(3) var<storage, read> errors: array<f32>;
@group(0) @binding(4) var<storage, read> auxiliary: array<f32>;
@group(0) @binding(5) var<storage, read> decoder: array<f32>;
@group(0) @binding(6) var<storage, read> lengths: array<f32>;
@group(0) @binding(7) var<storage, read_write> gradient: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i >= args.atoms * quarter() {
        return;
    }
    let own = columns_of(i);
    var sums = vec4f();
    var along = 0.0;
    for (var place = own.first; place < own.middle; place++) {
        let term = terms[place];
        let at = term.row * args.width + own.indices;
        sums += term.decoder * vec4(errors[at.x], errors[at.y], errors[at.z], errors[at.w]);
        along += term.along;
    }
    for (var place = own.middle; place < own.end; place++) {
        let term = terms[place];
        let at = term.row * args.width + own.indices;
        sums += term.decoder * vec4(auxiliary[at.x], auxiliary[at.y], auxiliary[at.z], auxiliary[at.w]);
        along += term.along;
    }
    if own.first < own.end {
        let at = own.atom * args.width + own.indices;
        let atom_length = lengths[args.first_atom + own.atom];
        along = along / atom_length / atom_length;
        sums -= along * vec4(decoder[at.x], decoder[at.y], decoder[at.z], decoder[at.w]);
    }
    write_gradient(own, sums);
}
