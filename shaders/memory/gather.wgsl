// Copies rows from a piece of an old array to a piece of a new one. One thread for each new element.
// Pieces may begin and end inside a row.

@group(0) @binding(0) var<uniform> args: GatherArgs;
// The old row for each row of the new piece. A row that is not in the old piece is left alone.
@group(0) @binding(1) var<storage, read> sources: array<u32>;
@group(0) @binding(2) var<storage, read> old_piece: array<u32>;
@group(0) @binding(3) var<storage, read_write> new_piece: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    if i >= args.to_len {
        return;
    }
    // Positions before the old piece wrap around, and so fail the same tests as those after it.
    let row = sources[(args.to_column + i) / args.width] - args.from_row;
    let at = row * args.width + (args.to_column + i) % args.width - args.from_column;
    if row < args.from_rows && at < args.from_len {
        new_piece[i] = old_piece[at];
    }
}
