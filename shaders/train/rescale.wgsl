// Multiplies or divides two arrays, of `args.atoms` and `args.width` numbers, by the unit. One thread
// for each place in the longer.

@group(0) @binding(1) var<storage, read_write> first: array<f32>;
@group(0) @binding(2) var<storage, read_write> second: array<f32>;
@group(0) @binding(3) var<storage, read_write> unit: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    // A shader's division need not be exact, but the unit is a power of two.
    let reciprocal = (254u << 23) - unit[0];
    let factor = bitcast<f32>(select(unit[0], reciprocal, args.divides != 0));
    if i < args.atoms {
        first[args.at + i] *= factor;
    }
    if i < args.width {
        second[i] *= factor;
    }
}
