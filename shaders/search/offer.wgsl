// How a product's scores reach their rows' lists of candidates.

@group(0) @binding(4) var<storage, read> bias: array<u32>;
@group(0) @binding(5) var<storage, read> mask: array<u32>;
@group(0) @binding(6) var<storage, read> states: array<RowState>;
@group(0) @binding(7) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(8) var<storage, read_write> candidates: array<Entry>;

// Four of the atoms that are scored.
struct FourAtoms {
    numbers: vec4u,
    terms: Terms,
    finish: Finish,
    // For a first tile: a bit for each that is not past the end, and their places.
    present: u32,
    places: vec4u,
}

fn describe(scored: Scored, indices: vec4u) -> FourAtoms {
    let i = scored_atoms(scored, indices);
    let present = indices < vec4(scored.count);
    return FourAtoms(args.first_atom + i, terms_of(i, present), finish_of(i, present.x), lane_bits(present), scored.before + indices);
}

// Appends to a row's candidates those of four atoms that beat its floor, with one atomic for all.
// In a first tile there is no floor yet, so each atom has a place of its own and needs no atomic.
fn offer(index: u32, four: FourAtoms, dots: Dots) {
    if index >= row_count() {
        return;
    }
    let row = scored_rows(vec4(index)).x;
    let first_tile = args.first_tile != 0;
    let scores = scores_of(row, four.finish, four.terms.bias, dots);
    let keys = keys_of(scores, args.by_magnitude);
    let bars = four.terms.bars;
    var left = select(lane_bits(keys > max(bars, vec4(states[row].floor))), four.present, first_tile);
    var next = 0u;
    if (left != 0) & !first_tile {
        next = atomicAdd(&counts[row], countOneBits(left));
    }
    for (; left != 0; left &= left - 1) {
        let lane = firstTrailingBit(left);
        let atom = four.numbers[lane];
        let is_taken = (args.later_page != 0) & !outranks(states[row].ceiling, vec2(keys[lane], ~atom));
        let place = select(next, four.places[lane], first_tile);
        let score = select(scores[lane], VACANT.score, is_taken | (keys[lane] <= bars[lane]));
        candidates[row * args.capacity + place] = Entry(score, atom);
        next++;
    }
}

fn offer_block(own_rows: vec4u, four: FourAtoms, sums: Block) {
    offer(own_rows.x, four, sums[0]);
    offer(own_rows.y, four, sums[1]);
    offer(own_rows.z, four, sums[2]);
    offer(own_rows.w, four, sums[3]);
}
