// Copies rows from a part of an old array to a part of a new one. One thread for each new word.
// Parts may begin and end inside a row.

@group(0) @binding(0) var<uniform> args: GatherArgs;
// The old row for some rows of the new part. A number whose source is not in the old part is left alone.
@group(0) @binding(1) var<storage, read> sources: array<u32>;
// The same for all its columns, if those are chosen too.
@group(0) @binding(2) var<storage, read> columns: array<u32>;
@group(0) @binding(3) var<storage, read> old_part: array<u32>;
@group(0) @binding(4) var<storage, read_write> new_part: array<u32>;

// Where a number of a new row is in an old one, or else past the end of that.
fn old_place(place: u32) -> u32 {
    if args.depth == 0 {
        return place;
    }
    let column = columns[args.columns_at + place / args.depth] & args.source_mask;
    return min(column, args.from_width / args.depth) * args.depth + place % args.depth;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid) * THREADS + thread;
    let in_a_word = 32 / args.bits;
    for (var i = index * in_a_word; i < min((index + 1) * in_a_word, args.to_len); i++) {
        // Positions before a part wrap around, and so fail the same tests as those after it.
        let source = (args.to_column + i) / args.width - args.sources_row;
        if source >= args.sources_len {
            continue;
        }
        let row = (sources[args.sources_at + source] & args.source_mask) - args.from_row;
        let place = old_place((args.to_column + i) % args.width);
        let at = row * args.from_width + place - args.from_column;
        if row < args.from_rows && place < args.from_width && at < args.from_len {
            let number = old_part[args.from_at + at / in_a_word] >> (at % in_a_word * args.bits);
            let word = args.to_at + index;
            new_part[word] = insertBits(new_part[word], number, i % in_a_word * args.bits, args.bits);
        }
    }
}
