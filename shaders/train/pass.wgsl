// What the trainer's stages have in common.

struct TrainArgs {
    // The rows that this dispatch covers, and the numbers in each.
    first_row: u32, rows: u32, width: u32,
    // The atoms in the bound piece of the encoder or the decoder.
    first_atom: u32, atoms: u32,
    // Picks for each row, rows in a band of sums, and words of marks for each atom.
    stride: u32, band: u32, words: u32,
    // Where the first array starts in its binding.
    at: u32,
    // Which sums are meant: OFFSETS, DEVIATIONS, ERRORS, AUXILIARY or ENCODER.
    sums: u32,
    auxiliary_weight: f32, dead_after: f32,
}

struct Tally {
    variance: f32, error: f32, auxiliary: f32, dead: u32,
}

// An atom's use by one row, as the factors of that row in the atom's gradients.
struct Term {
    row: u32,
    encoder: f32,
    decoder: f32,
    // The part of the decoder's term that lies along the atom.
    along: f32,
}

@group(0) @binding(0) var<uniform> args: TrainArgs;

// Where a column's sum and sum of squares are.
fn column_at(sums: u32, column: u32) -> u32 {
    return sums * args.width + column;
}

// The groups are a count of all terms, then for each atom its first term, its number of terms, and
// a bit for each row that uses it.
fn group_at(atom: u32) -> u32 {
    return 1 + atom * (2 + args.words);
}

// Whether a pick survives the ReLU and is in the bound piece. Empty slots score 0.
fn is_active(atom: u32, score: f32) -> bool {
    return score > 0.0 && atom - args.first_atom < args.atoms;
}

// The auxiliary loss fades when there are fewer dead atoms than it would pick.
fn auxiliary_share(dead: u32) -> f32 {
    return min(f32(dead) / f32(max(args.width / 2, 1u)), 1.0);
}
