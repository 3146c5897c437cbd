// Sets the bit of each row in which a gradient is not all ±0. A thread takes a few numbers in turn.

@group(0) @binding(0) var<uniform> args: MarkArgs;
@group(0) @binding(1) var<storage, read> gradient: array<u32>;
@group(0) @binding(2) var<storage, read_write> marks: array<atomic<u32>>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let first = (workgroup_index(here.id, here.grid) * THREADS + thread) * MARKED;
    let is_half = u32(args.bits == 16);
    var found = 0u;
    for (var i = first; i < min(first + MARKED, args.len); i++) {
        let number = gradient[args.gradient_at + (i >> is_half)] >> (16 * (i & is_half));
        found |= u32((number & args.magnitude) != 0) << (i - first);
    }
    while found != 0 {
        let row = (args.first_column + first + firstTrailingBit(found)) / args.width;
        let mark = &marks[args.marks_at + (args.first_row + row) / 32];
        let bit = 1u << ((args.first_row + row) % 32);
        // The threads of a wide row would otherwise all queue to write.
        if (atomicLoad(mark) & bit) == 0 {
            atomicOr(mark, bit);
        }
        found &= 0xffffffffu << min((row + 1) * args.width - args.first_column - first, MARKED);
    }
}
