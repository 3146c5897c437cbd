// Sorts each run of a row's page in workgroup memory, best first. One workgroup for each run.

@group(0) @binding(0) var<uniform> args: ListArgs;
@group(0) @binding(1) var<storage, read> states: array<RowState>;
@group(0) @binding(2) var<storage, read> kept: array<Entry>;
@group(0) @binding(3) var<storage, read_write> sorted: array<Entry>;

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
    sort_run(thread, count);
    for (var i = thread; i < count; i += THREADS) {
        sorted[first + i] = run[i];
    }
}
