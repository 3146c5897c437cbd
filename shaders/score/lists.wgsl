// Each row's list of candidates, and the order in which they rank.

struct SearchArgs {
    // The tile's size, and the number of its first atom.
    rows: u32, atoms: u32, width: u32, first_atom: u32,
    // Where its arrays start in their bindings. The last two may be ABSENT.
    rows_at: u32, atoms_at: u32, bias_at: u32, mask_at: u32,
    by_magnitude: u32,
    // The entries of each list, and how many this walk of the atoms keeps.
    capacity: u32, page: u32,
    // Whether an earlier walk has already taken the best.
    later_page: u32,
}

struct RowState {
    count: atomic<u32>,
    // Atoms come in ascending order and ties go to the lower, so a newcomer's key must exceed this.
    floor: u32,
    // The last entry of the previous page, which a candidate must rank below.
    ceiling_key: u32, ceiling_atom: u32,
    // The entries of the last sorted page, and of all pages so far.
    listed: u32, total: u32,
}

struct Entry {
    score: u32,
    atom: u32,
}

@group(0) @binding(1) var<storage, read_write> states: array<RowState>;
@group(0) @binding(2) var<storage, read_write> entries: array<Entry>;

// Integers that are larger for better scores, equal for −0 and +0, and 0 for NaN alone.
fn keys_of(scores: vec4f, by_magnitude: u32) -> vec4u {
    let magnitude = magnitude_bits(scores);
    let negative = (bitcast<vec4u>(scores) >= vec4(SIGN)) & vec4(by_magnitude == 0);
    return select(select(SIGN + magnitude, SIGN - magnitude, negative), vec4u(), is_nan(scores));
}

// A 64-bit integer, high word first, that is larger for better entries and never equal.
fn rank_of(entry: Entry, by_magnitude: u32) -> vec2u {
    return vec2(keys_of(vec4(bitcast<f32>(entry.score)), by_magnitude).x, ~entry.atom);
}

fn outranks(a: vec2u, b: vec2u) -> bool {
    return a.x > b.x || (a.x == b.x && a.y > b.y);
}
