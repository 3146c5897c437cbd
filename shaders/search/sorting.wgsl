var<workgroup> run: array<Entry, RUN>;

// Sorts the first entries of `run`, best first, between barriers of its own.
//
// In this form of the bitonic network every comparison points the same way, so a list of any
// length sorts as if it were padded with losers.
fn sort_run(thread: u32, count: u32) {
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
}
