// Lays the rows' shares end to end, and then each pick's row. One thread for each slot.

@group(0) @binding(1) var<storage, read> pooled_atoms: array<u32>;
@group(0) @binding(2) var<storage, read> pool: array<f32>;
@group(0) @binding(3) var<storage, read> lists: array<Listing>;
@group(0) @binding(4) var<storage, read> starts: array<u32>;
@group(0) @binding(5) var<storage, read_write> picks: array<u32>;
@group(0) @binding(6) var<storage, read_write> scores: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let pick = workgroup_index(here.id, here.grid) * THREADS + thread;
    if pick >= args.ragged {
        return;
    }
    if pick >= starts[args.rows] {
        scores[pick] = 0.0;
        return;
    }
    var row = 0u;
    var end = args.rows;
    while row + 1 < end {
        let middle = (row + end) / 2;
        if starts[middle] <= pick {
            row = middle;
        } else {
            end = middle;
        }
    }
    let at = lists[row].first + pick - starts[row];
    picks[pick] = pooled_atoms[at];
    picks[args.ragged + pick] = row;
    scores[pick] = pool[at];
}
