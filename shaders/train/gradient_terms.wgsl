// Sorting, step 3: works out each pick's term, and puts it among its atom's in the order of the
// rows. One workgroup for PICKS picks, and a team of threads reading side by side for each.

@group(0) @binding(1) var<storage, read> picks: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read> buckets: array<u32>;
@group(0) @binding(4) var<storage, read> decoder: array<f32>;
@group(0) @binding(5) var<storage, read> errors: array<f32>;
@group(0) @binding(6) var<storage, read> tally: Tally;
@group(0) @binding(7) var<storage, read> guard: GuardState;
@group(0) @binding(8) var<storage, read_write> terms: array<Term>;

// One member's part of the error's dot product with the atom, and of the earlier rows that use it.
struct Share { overlap: f32, earlier: u32 }

// An odd length keeps the threads that add up a team's shares in different banks.
var<workgroup> shares: array<array<Share, (TEAM | 1)>, PICKS>;

fn share_of(pick: u32, member: u32) -> Share {
    let atom = picks[pick] - args.first_atom;
    let row = row_of(pick);
    var share = Share();
    for (var column = member; column < args.width; column += TEAM) {
        share.overlap += errors[row * args.width + column] * decoder[atom * args.width + column];
    }
    let bit = row - args.first_row;
    for (var word = member; word <= bit / 32; word += TEAM) {
        let earlier = select(0xffffffffu, (1u << (bit % 32)) - 1, word == bit / 32);
        share.earlier += countOneBits(buckets[marks_at(atom) + word] & earlier);
    }
    return share;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let first = first_slot() + workgroup_index(here.id, here.grid) * PICKS;
    for (var i = thread / TEAM; i < PICKS; i += THREADS / TEAM) {
        if is_wanted(first + i) {
            shares[i][thread % TEAM] = share_of(first + i, thread % TEAM);
        }
    }
    if TEAM > 1 {
        workgroupBarrier();
    }
    let pick = first + thread;
    if thread >= PICKS || !is_wanted(pick) {
        return;
    }

    let bucket = bucket_at(picks[pick] - args.first_atom);
    var place = buckets[bucket];
    var overlap = 0.0;
    for (var member = 0u; member < TEAM; member++) {
        overlap += shares[thread][member].overlap;
        place += shares[thread][member].earlier;
    }
    var factor = 2.0 * guard.scale / tally.variance;
    if args.sums == AUXILIARY {
        factor *= args.auxiliary_weight * auxiliary_share(tally.dead);
        place += buckets[bucket + 1];
    }
    let scaled = factor * scores[pick];
    terms[place] = Term(row_of(pick), factor * overlap, scaled, scaled * overlap);
}
