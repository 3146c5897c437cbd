// How a product's scores reach their rows' lists of candidates.

@group(0) @binding(4) var<storage, read> bias: array<f32>;
@group(0) @binding(5) var<storage, read> mask: array<u32>;
@group(0) @binding(6) var<storage, read> states: array<RowState>;
@group(0) @binding(7) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(8) var<storage, read_write> candidates: array<Entry>;

// Four of the atoms that are scored.
struct FourAtoms {
    numbers: vec4u,
    bias: vec4f,
    // Bits that make the score a NaN, for each that may not be chosen.
    barred: vec4u,
    // For a first tile: a bit for each that is not past the end, and their places.
    present: u32,
    places: vec4u,
}

fn describe(scored: Scored, indices: vec4u) -> FourAtoms {
    let i = scored_atoms(scored, indices);
    let present = indices < vec4(scored.count);
    var offsets = vec4f();
    var allowed = present;
    if present.x & (args.bias_at != ABSENT) {
        let at = args.bias_at + i;
        offsets = vec4(bias[at.x], bias[at.y], bias[at.z], bias[at.w]);
    }
    if present.x & (args.mask_at != ABSENT) {
        let at = args.mask_at + i;
        allowed &= vec4(mask[at.x], mask[at.y], mask[at.z], mask[at.w]) == vec4u();
    }
    let barred = select(vec4(MAGNITUDE), vec4u(), allowed);
    return FourAtoms(args.first_atom + i, offsets, barred, lane_bits(present), scored.before + indices);
}

// Appends to a row's candidates those of four atoms that beat its floor, with one atomic for all.
// In a first tile there is no floor yet, so each atom has a place of its own and needs no atomic.
fn offer(row: u32, four: FourAtoms, dots: vec4f) {
    if row >= args.rows {
        return;
    }
    let first_tile = args.first_tile != 0;
    let scores = bitcast<vec4u>(dots + four.bias) | four.barred;
    let keys = keys_of(scores, args.by_magnitude);
    var left = select(lane_bits(keys > vec4(states[row].floor)), four.present, first_tile);
    var next = 0u;
    if (left != 0) & !first_tile {
        next = atomicAdd(&counts[row], countOneBits(left));
    }
    for (; left != 0; left &= left - 1) {
        let lane = firstTrailingBit(left);
        let atom = four.numbers[lane];
        let is_taken = (args.later_page != 0) & !outranks(states[row].ceiling, vec2(keys[lane], ~atom));
        let place = select(next, four.places[lane], first_tile);
        candidates[row * args.capacity + place] = Entry(select(scores[lane], VACANT.score, is_taken), atom);
        next++;
    }
}

fn offer_block(own_rows: vec4u, four: FourAtoms, sums: mat4x4f) {
    offer(own_rows.x, four, sums[0]);
    offer(own_rows.y, four, sums[1]);
    offer(own_rows.z, four, sums[2]);
    offer(own_rows.w, four, sums[3]);
}
