// Sorts each row's page, best first, and readies the row for the next. One workgroup for each row.
//
// In this form of the bitonic network every comparison points the same way, so a list of any
// length sorts as if it were padded with losers.

@group(0) @binding(0) var<uniform> args: SearchArgs;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(here.id, here.grid);
    if row >= args.rows {
        return;
    }
    let list = row * args.capacity;
    let count = atomicLoad(&states[row].count);

    for (var run = 1u; run < args.page; run *= 2) {
        for (var gap = run; gap > 0; gap /= 2) {
            for (var pair = thread; 2 * pair < count + gap; pair += THREADS) {
                let i = 2 * pair - (pair & (gap - 1));
                let j = i ^ select(gap, 2 * gap - 1, gap == run);
                if j < count {
                    let upper = entries[list + i];
                    let lower = entries[list + j];
                    if outranks(rank_of(lower, args.by_magnitude), rank_of(upper, args.by_magnitude)) {
                        entries[list + i] = lower;
                        entries[list + j] = upper;
                    }
                }
            }
            storageBarrier();
        }
    }

    if thread == 0 {
        // After a page that was not filled, nothing is left to find.
        states[row].ceiling_key = 0;
        if count == args.page {
            let last = entries[list + count - 1];
            states[row].ceiling_key = rank_of(last, args.by_magnitude).x;
            states[row].ceiling_atom = last.atom;
        }
        states[row].listed = count;
        states[row].total += count;
        states[row].floor = 0;
        atomicStore(&states[row].count, 0u);
    }
}
