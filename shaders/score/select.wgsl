// Cuts each row's list back to a page of its best entries, and raises its floor.
// One workgroup for each row, which finds the cut a byte of the rank at a time.

@group(0) @binding(0) var<uniform> args: SearchArgs;

const BUCKETS = 256u;

struct Cut {
    // The bytes of the last winner's rank that are known, and a mask of those bytes.
    prefix: vec2u,
    known: vec2u,
    // The entries that share those bytes, and how many of them win.
    tied: u32,
    wanted: u32,
}

var<workgroup> shared_cut: Cut;
var<workgroup> histogram: array<atomic<u32>, BUCKETS>;
var<workgroup> gathered: atomic<u32>;
var<workgroup> worst_key: atomic<u32>;

// `value` as byte `byte` of a rank, counted from the top.
fn at_byte(value: u32, byte: u32) -> vec2u {
    let word = value << (24 - 8 * (byte % 4));
    return select(vec2(0u, word), vec2(word, 0u), byte < 4);
}

fn byte_of(rank: vec2u, byte: u32) -> u32 {
    return (select(rank.y, rank.x, byte < 4) >> (24 - 8 * (byte % 4))) & 0xff;
}

// Finds the bucket that holds the last winner.
fn narrow(cut: Cut, byte: u32) -> Cut {
    var wanted = cut.wanted;
    var bucket = BUCKETS - 1;
    var tied = atomicLoad(&histogram[bucket]);
    while tied < wanted && bucket > 0 {
        wanted -= tied;
        bucket--;
        tied = atomicLoad(&histogram[bucket]);
    }
    return Cut(cut.prefix | at_byte(bucket, byte), cut.known | at_byte(0xff, byte), tied, wanted);
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(here.id, here.grid);
    if row >= args.rows {
        return;
    }
    if thread == 0 {
        shared_cut = Cut(vec2u(), vec2u(), atomicLoad(&states[row].count), args.page);
        atomicStore(&gathered, 0u);
        atomicStore(&worst_key, 0xffffffffu);
    }
    var cut = workgroupUniformLoad(&shared_cut);
    let count = cut.tied;
    if count <= args.page {
        return;
    }

    let list = row * args.capacity;
    for (var byte = 0u; byte < 8 && cut.tied > cut.wanted; byte++) {
        for (var i = thread; i < BUCKETS; i += THREADS) {
            atomicStore(&histogram[i], 0u);
        }
        workgroupBarrier();
        for (var i = thread; i < count; i += THREADS) {
            let rank = rank_of(entries[list + i], args.by_magnitude);
            if all((rank & cut.known) == cut.prefix) {
                atomicAdd(&histogram[byte_of(rank, byte)], 1u);
            }
        }
        workgroupBarrier();
        if thread == 0 {
            shared_cut = narrow(cut, byte);
        }
        cut = workgroupUniformLoad(&shared_cut);
    }

    // The winners gather at the end of the list, which nothing else reaches, and then move up.
    let spare = list + args.capacity - args.page;
    for (var i = thread; i < count; i += THREADS) {
        let entry = entries[list + i];
        let rank = rank_of(entry, args.by_magnitude);
        if !outranks(cut.prefix, rank) {
            entries[spare + atomicAdd(&gathered, 1u)] = entry;
            atomicMin(&worst_key, rank.x);
        }
    }
    storageBarrier();
    workgroupBarrier();
    for (var i = thread; i < args.page; i += THREADS) {
        entries[list + i] = entries[spare + i];
    }
    if thread == 0 {
        atomicStore(&states[row].count, args.page);
        states[row].floor = atomicLoad(&worst_key);
    }
}
