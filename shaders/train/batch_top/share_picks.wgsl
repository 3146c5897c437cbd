// Gives each row its share of the picks, with ties going to the lower rows. A row that keeps all of
// this round's places is chosen for the next. One workgroup, whose threads each take a run of rows.

@group(0) @binding(1) var<storage, read> counts: array<u32>;
@group(0) @binding(2) var<storage, read_write> lists: array<Listing>;
@group(0) @binding(3) var<storage, read_write> starts: array<u32>;
@group(0) @binding(4) var<storage, read_write> chosen: array<u32>;

fn count_at(place: u32) -> u32 {
    return counts[place];
}

// The scores of some rows that are above the cut, and those at it.
fn scores_of(row: u32) -> vec2u {
    return vec2(lists[row].above, lists[row].tied);
}

// How many of those are kept, if they are the first rows and so many ties are.
fn kept(scores: vec2u, ties: u32) -> u32 {
    return scores.x + min(scores.y, ties);
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let each = (args.rows + THREADS - 1) / THREADS;
    let first = thread * each;
    let end = min(first + each, args.rows);
    let ties = args.ragged - cut_to(CUT_DIGITS).above;

    var own = vec2u();
    for (var row = first; row < end; row++) {
        own += scores_of(row);
    }
    let above = prefix_sum(thread, own.x);
    workgroupBarrier();
    let earlier = vec2(above, prefix_sum(thread, own.y));
    workgroupBarrier();

    var before = earlier;
    var full = 0u;
    for (var row = first; row < end; row++) {
        let start = kept(before, ties);
        before += scores_of(row);
        starts[row] = start;
        full += u32(kept(before, ties) - start == args.stride);
    }
    if first < end && end == args.rows {
        starts[end] = kept(before, ties);
    }

    var place = prefix_sum(thread, full);
    before = earlier;
    for (var row = first; row < end && args.next_stride > 0; row++) {
        let start = kept(before, ties);
        before += scores_of(row);
        if kept(before, ties) - start == args.stride {
            chosen[place] = row;
            lists[row] = Listing(args.first_pick + place * args.next_stride, args.next_stride, 0, 0);
            place++;
        }
    }
}
