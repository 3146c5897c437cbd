// The second stage of a matrix's column sums. One thread for each column.

@group(0) @binding(1) var<storage, read> bands: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> columns: array<vec2f>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let column = workgroup_index(here.id, here.grid) * THREADS + thread;
    if column >= args.width {
        return;
    }
    var sums = vec2f();
    for (var band = 0u; band * args.band < args.rows; band++) {
        sums += bands[band * args.width + column];
    }
    // Each later piece of the encoder adds to the first's.
    if args.first_atom > 0 {
        sums += columns[column_at(args.sums, column)];
    }
    columns[column_at(args.sums, column)] = sums;
}
