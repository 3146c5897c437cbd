// Writes each row's sorted page into a piece of the results. One thread for each slot of the piece,
// and for each row's count.

@group(0) @binding(0) var<uniform> args: EmitArgs;
@group(0) @binding(1) var<storage, read> states: array<RowState>;
@group(0) @binding(2) var<storage, read> sorted: array<Entry>;
@group(0) @binding(3) var<storage, read_write> atoms: array<u32>;
@group(0) @binding(4) var<storage, read_write> scores: array<u32>;
@group(0) @binding(5) var<storage, read_write> counts: array<u32>;

fn write_slot(i: u32) {
    let row = args.first_row + (args.first_slot + i) / args.stride;
    let slot = (args.first_slot + i) % args.stride;
    if slot < args.page_start || slot >= args.page_end {
        return;
    }
    var entry = Entry(0u, 0u);
    if slot - args.page_start < states[row].listed {
        entry = sorted[row * args.room + slot - args.page_start];
    }
    if args.atoms_at != ABSENT {
        atoms[args.atoms_at + i] = entry.atom;
    }
    if args.scores_at != ABSENT {
        scores[args.scores_at + i] = entry.score & select(~0u, MAGNITUDE, args.is_distance != 0);
    }
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i < args.len {
        write_slot(i);
    }
    // A later page has entries only if all before it are full.
    if i < args.rows && args.counts_at != ABSENT && (args.page_start == 0 || states[i].listed > 0) {
        counts[args.counts_at + i] = args.page_start + states[i].listed;
    }
}
