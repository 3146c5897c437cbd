// Sorts each run of a row's page in workgroup memory, best first. One workgroup for each run.
//
// In this form of the bitonic network every comparison points the same way, so a list of any
// length sorts as if it were padded with losers.

@group(0) @binding(0) var<uniform> args: ListArgs;
@group(0) @binding(1) var<storage, read> states: array<RowState>;
@group(0) @binding(2) var<storage, read> kept: array<Entry>;
@group(0) @binding(3) var<storage, read_write> sorted: array<Entry>;

var<workgroup> run: array<Entry, RUN>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    let runs = (args.page + RUN - 1) / RUN;
    let row = index / runs;
    let start = index % runs * RUN;
    if row >= args.rows || start >= states[row].listed {
        return;
    }
    let count = min(states[row].listed - start, RUN);
    let first = row * args.room + start;
    for (var i = thread; i < count; i += THREADS) {
        run[i] = kept[first + i];
    }
    workgroupBarrier();

    for (var ordered = 1u; ordered < count; ordered *= 2) {
        for (var gap = ordered; gap > 0; gap /= 2) {
            for (var pair = thread; 2 * pair < count + gap; pair += THREADS) {
                let i = 2 * pair - (pair & (gap - 1));
                let j = i ^ select(gap, 2 * gap - 1, gap == ordered);
                if j < count {
                    let upper = run[i];
                    let lower = run[j];
                    if outranks(rank_of(lower, args.by_magnitude), rank_of(upper, args.by_magnitude)) {
                        run[i] = lower;
                        run[j] = upper;
                    }
                }
            }
            workgroupBarrier();
        }
    }

    for (var i = thread; i < count; i += THREADS) {
        sorted[first + i] = run[i];
    }
}
