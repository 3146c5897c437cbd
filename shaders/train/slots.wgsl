// Finding a slab's picks. Each shader declares `picks` and `scores` for itself.

// The first slot to look at. Ragged picks may be anywhere.
fn first_slot() -> u32 {
    return select(args.first_row * args.stride, 0u, args.ragged > 0);
}

fn row_of(pick: u32) -> u32 {
    if args.ragged > 0 {
        return picks[args.ragged + pick];
    }
    return pick / args.stride;
}

// Whether a slot holds a pick of the slab's rows that survives the ReLU and is in the bound piece.
// Empty slots score 0.
fn is_wanted(pick: u32) -> bool {
    return pick < select((args.first_row + args.rows) * args.stride, args.ragged, args.ragged > 0)
        && is_positive(scores[pick])
        && picks[pick] - args.first_atom < args.atoms
        && row_of(pick) - args.first_row < args.rows;
}
