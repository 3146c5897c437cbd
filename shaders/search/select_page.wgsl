// Chooses a page of the best among a row's kept entries and its new candidates, by radix: the cut
// is found a byte of the rank at a time. One workgroup for each part of each row.
//
// A long list is shared among several parts, and a second dispatch chooses among their winners.

@group(0) @binding(0) var<uniform> args: ListArgs;
@group(0) @binding(1) var<storage, read> kept: array<Entry>;
@group(0) @binding(2) var<storage, read> candidates: array<Entry>;
@group(0) @binding(3) var<storage, read> subset: array<u32>;
@group(0) @binding(4) var<storage, read_write> winners: array<Entry>;
@group(0) @binding(5) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(6) var<storage, read_write> states: array<RowState>;

const BUCKETS = 256u;
const BUCKETS_EACH = BUCKETS / THREADS;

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
var<workgroup> worst_rank: array<atomic<u32>, 2>;

fn candidate_count(row: u32) -> u32 {
    if args.counted_by == PRODUCT {
        return atomicLoad(&counts[row]);
    }
    if args.counted_by == SUBSET {
        return subset[args.offered];
    }
    return args.offered;
}

// The kept entries come first, and then the candidates.
fn entry_at(row: u32, i: u32) -> Entry {
    if i < args.kept {
        return kept[row * args.room + i];
    }
    return candidates[row * args.capacity + i - args.kept];
}

// `value` as byte `byte` of a rank, counted from the top.
fn at_byte(value: u32, byte: u32) -> vec2u {
    let word = value << (24 - 8 * (byte % 4));
    return select(vec2(0u, word), vec2(word, 0u), byte < 4);
}

fn byte_of(rank: vec2u, byte: u32) -> u32 {
    return (select(rank.y, rank.x, byte < 4) >> (24 - 8 * (byte % 4))) & 0xff;
}

// Finds the bucket that holds the last winner. Each thread has a few, the first thread the best.
fn narrow(thread: u32, cut: Cut, byte: u32) {
    var bucket = BUCKETS - 1 - thread * BUCKETS_EACH;
    var own = 0u;
    for (var i = 0u; i < BUCKETS_EACH; i++) {
        own += atomicLoad(&histogram[bucket - i]);
    }
    let above = prefix_sum(thread, own);
    if above < cut.wanted && cut.wanted <= above + own {
        var wanted = cut.wanted - above;
        var tied = atomicLoad(&histogram[bucket]);
        while tied < wanted {
            wanted -= tied;
            bucket--;
            tied = atomicLoad(&histogram[bucket]);
        }
        let prefix = cut.prefix | at_byte(bucket, byte);
        shared_cut = Cut(prefix, cut.known | at_byte(0xff, byte), tied, wanted);
    } else if thread == THREADS - 1 && above + own < cut.wanted {
        // So many places are vacant that all the others win.
        shared_cut.tied = 0;
    }
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    let row = index / args.parts;
    if row >= args.rows {
        return;
    }
    let span = (args.kept + args.offered + args.parts - 1) / args.parts;
    let start = index % args.parts * span;
    if thread == 0 {
        let all = args.kept + candidate_count(row);
        shared_cut = Cut(vec2u(), vec2u(), min(all - min(start, all), span), args.page);
        atomicStore(&gathered, 0u);
        atomicStore(&worst_rank[0], 0xffffffffu);
        atomicStore(&worst_rank[1], 0xffffffffu);
    }
    var cut = workgroupUniformLoad(&shared_cut);
    let end = start + cut.tied;

    for (var byte = 0u; byte < 8 && cut.tied > cut.wanted; byte++) {
        for (var i = thread; i < BUCKETS; i += THREADS) {
            atomicStore(&histogram[i], 0u);
        }
        workgroupBarrier();
        for (var i = start + thread; i < end; i += THREADS) {
            let rank = rank_of(entry_at(row, i), args.by_magnitude);
            if rank.x != 0 && all((rank & cut.known) == cut.prefix) {
                atomicAdd(&histogram[byte_of(rank, byte)], 1u);
            }
        }
        workgroupBarrier();
        narrow(thread, cut, byte);
        cut = workgroupUniformLoad(&shared_cut);
    }

    let page = row * args.room + index % args.parts * args.page;
    var worst = vec2(0xffffffffu);
    for (var i = start + thread; i < end; i += THREADS) {
        let entry = entry_at(row, i);
        let rank = rank_of(entry, args.by_magnitude);
        if rank.x != 0 && !outranks(cut.prefix, rank) {
            winners[page + atomicAdd(&gathered, 1u)] = entry;
            worst = select(worst, rank, outranks(worst, rank));
        }
    }
    atomicMin(&worst_rank[0], worst.x);
    workgroupBarrier();
    let listed = atomicLoad(&gathered);
    for (var i = listed + thread; i < args.page; i += THREADS) {
        winners[page + i] = VACANT;
    }
    if worst.x == atomicLoad(&worst_rank[0]) {
        atomicMin(&worst_rank[1], worst.y);
    }
    workgroupBarrier();

    if thread == 0 && args.parts == 1 {
        // A page that is not full turns nothing away, and leaves nothing for the next.
        worst = vec2(atomicLoad(&worst_rank[0]), atomicLoad(&worst_rank[1]));
        worst = select(vec2u(), worst, listed == args.page);
        atomicStore(&counts[row], 0u);
        states[row].listed = listed;
        states[row].floor = worst.x;
        if args.ends_page != 0 {
            states[row].ceiling = worst;
        }
    }
}
