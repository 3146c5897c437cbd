// The first stage of a matrix's column sums. One thread for each column of each band of rows.

@group(0) @binding(1) var<storage, read> matrix: array<f32>;
@group(0) @binding(2) var<storage, read> columns: array<vec2f>;
// For ENCODER, a factor for each row.
@group(0) @binding(3) var<storage, read> factors: array<f32>;
@group(0) @binding(4) var<storage, read_write> bands: array<vec2f>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let column = i % args.width;
    let first = i / args.width * args.band;

    // Measuring from the first row makes a constant column's variance exactly 0.
    var origin = 0.0;
    if args.sums == OFFSETS || args.sums == DEVIATIONS {
        origin = matrix[args.at + column];
    }
    if args.sums == DEVIATIONS {
        origin += columns[column_at(OFFSETS, column)].x / f32(args.rows);
    }

    var sums = vec2f();
    for (var row = first; row < min(first + args.band, args.rows); row++) {
        var x = matrix[args.at + row * args.width + column] - origin;
        if args.sums == ENCODER {
            x *= factors[args.first_atom + row];
        }
        sums += vec2(x, x * x);
    }
    if first < args.rows {
        bands[i] = sums;
    }
}
