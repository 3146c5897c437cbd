// The entries of each row's lists, and the order in which they rank.

struct Entry {
    score: u32,
    atom: u32,
}

// Fills a place that holds no atom. Its score is a NaN.
const VACANT = Entry(MAGNITUDE, 0u);

// What `select_page` last found for a row.
struct RowState {
    // The entries that it kept.
    listed: u32,
    // Atoms come in ascending order and ties go to the lower, so a newcomer's key must exceed this.
    floor: u32,
    // The rank of the previous page's last entry, which a candidate must be below.
    ceiling: vec2u,
}

// Integers that are larger for better scores, equal for −0 and +0, and 0 for NaN alone.
fn keys_of(scores: vec4u, by_magnitude: u32) -> vec4u {
    let magnitude = scores & vec4(MAGNITUDE);
    let negative = (scores >= vec4(SIGN)) & vec4(by_magnitude == 0);
    let keys = select(SIGN + magnitude, SIGN - magnitude, negative);
    return select(keys, vec4u(), magnitude > vec4(INFINITY));
}

// A 64-bit integer, high word first, that is larger for better entries. No two atoms have the same.
fn rank_of(entry: Entry, by_magnitude: u32) -> vec2u {
    return vec2(keys_of(vec4(entry.score), by_magnitude).x, ~entry.atom);
}

fn outranks(a: vec2u, b: vec2u) -> bool {
    return a.x > b.x || (a.x == b.x && a.y > b.y);
}
