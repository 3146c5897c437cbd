// What the trainer's stages have in common.

// An atom's use by one row, as the factors of that row in the atom's gradients.
struct Term {
    row: u32,
    encoder: f32,
    decoder: f32,
    // The part of the decoder's term that lies along the atom.
    along: f32,
}

// Where a row's latest list is in BatchTopK's pool, and how many of its scores are above the cut
// and at it.
struct Listing { first: u32, len: u32, above: u32, tied: u32 }

@group(0) @binding(0) var<uniform> args: TrainArgs;

// Where a column's sum and sum of squares are.
fn column_at(sums: u32, column: u32) -> u32 {
    return sums * args.width + column;
}

// The buckets follow a count of all terms. An atom's holds the place of its first term, its numbers
// of main and of auxiliary terms, and for each of those losses a bit for each row that uses it.
fn bucket_at(atom: u32) -> u32 {
    return 1 + atom * args.bucket_words;
}

fn marks_at(atom: u32) -> u32 {
    return bucket_at(atom) + BUCKET_HEAD + select(0u, args.mark_words, args.sums == AUXILIARY);
}

// The auxiliary loss fades when there are fewer dead atoms than it would pick.
fn auxiliary_share(dead: u32) -> f32 {
    let picks = max(args.width / 2, 1u);
    return f32(min(dead, picks)) / f32(picks);
}

// What takes a bias into the unit or back, and then its gradient. A shader's division need not be
// exact, but the unit is a power of two.
fn unit_factors(bits: u32) -> vec2f {
    let factors = bitcast<vec2f>(vec2(bits, (254u << 23) - bits));
    return select(factors, factors.yx, args.into_unit != 0);
}

// The threads for each row of a matrix, where each takes four columns.
fn quarter() -> u32 {
    return (args.width + 3) / 4;
}

// Thread i's four are a quarter of the width apart, so that its neighbours read and write the
// columns beside them. Those past the width repeat the first.
fn four_columns(i: u32) -> vec4u {
    let columns = i % quarter() + quarter() * vec4(0u, 1u, 2u, 3u);
    return select(columns.xxxx, columns, columns < vec4(args.width));
}
