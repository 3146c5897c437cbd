// Adds the columns' sums of squares into the tally. One workgroup.

@group(0) @binding(1) var<storage, read> columns: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> tally: Tally;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    var own = 0.0;
    for (var column = thread; column < args.width; column += THREADS) {
        own += columns[column_at(args.sums, column)].y;
    }
    let total = workgroup_sum(thread, own);
    if thread != 0 {
        return;
    }
    if args.sums == DEVIATIONS {
        tally.variance = total;
    } else if args.sums == ERRORS {
        tally.error = total;
        tally.auxiliary = 0.0;
    } else {
        tally.auxiliary = total * auxiliary_share(tally.dead);
    }
}
