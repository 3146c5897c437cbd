// Sets some numbers of an array to their bits in one word. One thread for each of its words.

@group(0) @binding(0) var<uniform> args: FillArgs;
// A bit for each row.
@group(0) @binding(1) var<storage, read> rows: array<u32>;
@group(0) @binding(2) var<storage, read_write> filled: array<u32>;

fn is_chosen(i: u32) -> bool {
    let row = args.first_row + (args.first_column + i) / max(args.width, 1u);
    return i >= args.start && (args.width == 0 || ((rows[row / 32] >> (row % 32)) & 1) != 0);
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid) * THREADS + thread;
    if index >= args.words {
        return;
    }
    var count = 32 / args.bits;
    var first = index * count;
    let is_top = args.bits == 8 && index % BLOCK_WORDS == BLOCK / 4;
    if args.bits == 8 {
        first = index / BLOCK_WORDS * BLOCK + 4 * (index % BLOCK_WORDS) % BLOCK;
        count = select(count, BLOCK, is_top);
    }

    var chosen = 0u;
    var has_others = false;
    for (var i = first; i < min(first + count, args.end); i++) {
        let is_ours = is_chosen(i);
        chosen |= select(0u, 0xffffffffu >> (32 - args.bits), is_ours) << ((i - first) * args.bits % 32);
        has_others |= !is_ours;
    }
    let old = filled[args.to_at + index];
    filled[args.to_at + index] = select((old & ~chosen) | (args.word & chosen), select(0u, old, has_others), is_top);
}
