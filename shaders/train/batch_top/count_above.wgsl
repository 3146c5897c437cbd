// Counts the scores that reach each value of the cut's next digit. One thread for each value and
// each band of rows.

@group(0) @binding(1) var<storage, read> pool: array<f32>;
@group(0) @binding(2) var<storage, read> lists: array<Listing>;
@group(0) @binding(3) var<storage, read_write> counts: array<atomic<u32>>;

fn count_at(place: u32) -> u32 {
    return atomicLoad(&counts[place]);
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let value = i % DIGIT_VALUES;
    let first = i / DIGIT_VALUES * CUT_ROWS;
    if first >= args.rows {
        return;
    }
    let bits = with_digit(cut_to(args.digit).bits, args.digit, value);
    var count = 0u;
    for (var row = first; row < min(first + CUT_ROWS, args.rows); row++) {
        count += reach(list_of(row), bits);
    }
    atomicAdd(&counts[args.digit * DIGIT_VALUES + value], count);
}
