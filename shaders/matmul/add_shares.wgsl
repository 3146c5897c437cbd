// Adds up the shares of a product's sums, in order. One thread for each number of C.

@group(0) @binding(1) var<storage, read> sums: array<f32>;
@group(0) @binding(2) var<storage, read_write> c: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid) * THREADS + thread;
    let numbers = args.rows * args.atoms;
    let matrix = index / numbers;
    let place = index % numbers;
    if matrix >= args.matrices {
        return;
    }
    var sum = 0.0;
    for (var at = matrix * args.shares * numbers + place; at < (matrix + 1) * args.shares * numbers; at += numbers) {
        sum += sums[at];
    }
    put(args.c_at + matrix * args.c_matrix + place / args.atoms * args.c_row + place % args.atoms * args.c_atom, sum);
}
