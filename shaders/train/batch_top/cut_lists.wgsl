// Notes how each list stands to the cut. One thread for each row.

@group(0) @binding(1) var<storage, read> pool: array<f32>;
@group(0) @binding(2) var<storage, read> counts: array<u32>;
@group(0) @binding(3) var<storage, read_write> lists: array<Listing>;

fn count_at(place: u32) -> u32 {
    return counts[place];
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(here.id, here.grid) * THREADS + thread;
    if row < args.rows {
        let list = list_of(row);
        let cut = cut_to(CUT_DIGITS).bits;
        let above = reach(list, cut + 1);
        lists[row] = Listing(list.first, list.len, above, reach(list, cut) - above);
    }
}
