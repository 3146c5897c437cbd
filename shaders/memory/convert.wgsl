// Copies numbers from one packing to another, rounding to the nearest. One thread for each block.

@group(0) @binding(0) var<uniform> args: ConvertArgs;
@group(0) @binding(1) var<storage, read> given: array<u32>;
// If `keep_bits` is not 0, a flag of that size for each number that is to be left as it is.
@group(0) @binding(2) var<storage, read> keep: array<u32>;
@group(0) @binding(3) var<storage, read_write> converted: array<u32>;

fn is_kept(i: u32) -> bool {
    if args.keep_bits == 1 {
        return ((keep[args.keep_at + i / BLOCK] >> (i % BLOCK)) & 1) != 0;
    }
    return args.keep_bits != 0 && keep[args.keep_at + i] != 0;
}

// Elements i to i+3, which are 0 past the end.
fn load(i: u32) -> vec4f {
    let each = i + vec4(0u, 1u, 2u, 3u);
    let within = min(each, vec4(args.len - 1));
    var x: vec4f;
    if args.from_packing == F32 {
        let at = args.from_at + within;
        x = bitcast<vec4f>(vec4(given[at.x], given[at.y], given[at.z], given[at.w]));
    } else if args.from_packing < SIGNED_BYTES {
        let at = args.from_at + within / 2;
        x = from_halves(args.from_packing, split_halves(vec2(given[at.x], given[at.z])));
    } else if args.from_packing == BITS {
        x = vec4f((vec4(given[args.from_at + i / BLOCK]) >> (each % BLOCK)) & vec4(1u));
    } else {
        let at = args.from_at + i / BLOCK * BLOCK_WORDS;
        x = from_bytes(args.from_packing, given[at + i % BLOCK / 4], given[at + BLOCK / 4] & 0xffff);
    }
    return select(vec4f(), x, each == within);
}

fn load_as_halves(i: u32) -> vec4u {
    return dithered(load(i), vec4(NEAREST));
}

fn store_bytes(first: u32) {
    var largest = vec4u();
    for (var quad = 0u; quad < BLOCK / 4; quad++) {
        largest = larger(largest, load_as_halves(first + 4 * quad));
    }
    let at = args.to_at + first / BLOCK * BLOCK_WORDS;
    let top = top_of(largest);
    for (var quad = 0u; quad < BLOCK / 4; quad++) {
        let halves = load_as_halves(first + 4 * quad);
        converted[at + quad] = to_bytes(args.to_packing, halves, top, vec4(NEAREST));
    }
    converted[at + BLOCK / 4] = top;
}

// From f32 alone, and never through a float: a mask's 1 may be an integer, which is subnormal.
fn store_flags(first: u32) {
    var word = 0u;
    for (var i = first; i < min(first + BLOCK, args.len); i++) {
        word |= u32((given[args.from_at + i] & MAGNITUDE) != 0) << (i - first);
    }
    converted[args.to_at + first / BLOCK] = word;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let first = (workgroup_index(here.id, here.grid) * THREADS + thread) * BLOCK;
    if first >= args.len {
        return;
    }
    if args.to_packing == BITS {
        store_flags(first);
        return;
    }
    if args.to_packing >= SIGNED_BYTES {
        store_bytes(first);
        return;
    }
    for (var i = first; i < min(first + BLOCK, args.len); i += 4) {
        let x = load(i);
        let words = join_halves(to_halves(args.to_packing, x));
        for (var lane = 0u; lane < min(4u, args.len - i); lane++) {
            if is_kept(i + lane) {
                continue;
            }
            if args.to_packing == F32 {
                converted[args.to_at + i + lane] = bitcast<u32>(x[lane]);
            } else if lane % 2 == 0 {
                converted[args.to_at + (i + lane) / 2] = words[lane / 2];
            }
        }
    }
}
