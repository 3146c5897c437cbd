// Writes a sorted page into a piece of one result array. One thread for each word of the piece.
// The three arrays take a dispatch each, since a caller may have put them side by side.

struct EmitArgs {
    field: u32,
    // The piece: its start in the binding, its length, and the row and slot that it begins with.
    at: u32, len: u32, first_row: u32, first_slot: u32,
    // Slots for each row, and those that this page fills or clears.
    stride: u32, page_start: u32, page_end: u32,
    capacity: u32,
}

@group(0) @binding(0) var<uniform> args: EmitArgs;
@group(0) @binding(3) var<storage, read_write> results: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let row = args.first_row + (args.first_slot + i) / args.stride;
    let slot = (args.first_slot + i) % args.stride;
    if i >= args.len || slot < args.page_start || slot >= args.page_end {
        return;
    }
    var word = 0u;
    if args.field == COUNTS {
        word = states[row].total;
    } else if slot - args.page_start < states[row].listed {
        let entry = entries[row * args.capacity + slot - args.page_start];
        word = select(entry.atom, entry.score, args.field == SCORES);
    }
    results[args.at + i] = word;
}
