// Grouping, step 3: works out each pick's term, and puts it among its atom's in the order of the
// rows. One thread for each pick.

@group(0) @binding(1) var<storage, read> atoms: array<u32>;
@group(0) @binding(2) var<storage, read> scores: array<f32>;
@group(0) @binding(3) var<storage, read> groups: array<u32>;
@group(0) @binding(4) var<storage, read> decoder: array<f32>;
@group(0) @binding(5) var<storage, read> errors: array<f32>;
@group(0) @binding(6) var<storage, read> tally: Tally;
@group(0) @binding(7) var<storage, read> guard: GuardState;
@group(0) @binding(8) var<storage, read_write> terms: array<Term>;

fn place_of(group: u32, row: u32) -> u32 {
    var place = groups[group];
    for (var word = 0u; word < row / 32; word++) {
        place += countOneBits(groups[group + 2 + word]);
    }
    return place + countOneBits(groups[group + 2 + row / 32] & ((1u << (row % 32)) - 1));
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let pick = args.first_row * args.stride + i;
    if i >= args.rows * args.stride || !is_active(atoms[pick], scores[pick]) {
        return;
    }
    let atom = atoms[pick] - args.first_atom;
    let row = pick / args.stride;

    var overlap = 0.0;
    for (var column = 0u; column < args.width; column++) {
        overlap += errors[row * args.width + column] * decoder[atom * args.width + column];
    }
    var factor = 2.0 * guard.scale / tally.variance;
    if args.sums == AUXILIARY {
        factor *= args.auxiliary_weight * auxiliary_share(tally.dead);
    }
    let scaled = factor * scores[pick];
    terms[place_of(group_at(atom), row - args.first_row)] =
        Term(row, factor * overlap, scaled, scaled * overlap);
}
