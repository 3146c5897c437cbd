// Merges the sorted runs of each row's page. An entry's place is the number of entries that outrank
// it, which a binary search of each run gives. One thread for each entry.

@group(0) @binding(0) var<uniform> args: ListArgs;
@group(0) @binding(1) var<storage, read> states: array<RowState>;
@group(0) @binding(2) var<storage, read> runs: array<Entry>;
@group(0) @binding(3) var<storage, read_write> merged: array<Entry>;

fn count_above(rank: vec2u, start: u32, end: u32) -> u32 {
    var low = start;
    var high = end;
    while low < high {
        let middle = (low + high) / 2;
        if outranks(rank_of(runs[middle], args.by_magnitude), rank) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low - start;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let row = i / args.page;
    if row >= args.rows || i % args.page >= states[row].listed {
        return;
    }
    let first = row * args.room;
    let end = first + states[row].listed;
    let entry = runs[first + i % args.page];
    let rank = rank_of(entry, args.by_magnitude);

    var place = first;
    for (var start = first; start < end; start += RUN) {
        place += count_above(rank, start, min(start + RUN, end));
    }
    merged[place] = entry;
}
