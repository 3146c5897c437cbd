// How a sum reaches C. The kernel binds `c`.

@group(0) @binding(0) var<uniform> args: MatmulArgs;

// The branch depends on the place too: see `search/tile.wgsl`.
fn put(at: u32, sum: f32) {
    var number = args.alpha * sum;
    if !is_zero(args.beta) & (at < arrayLength(&c)) {
        number += args.beta * c[at];
    }
    c[at] = number;
}
