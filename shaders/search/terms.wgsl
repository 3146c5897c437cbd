// What a search asks of each atom, beyond its values. The kernel binds `bias` and `mask`.

struct Terms {
    // The bits of each atom's bias.
    bias: vec4u,
    // The key that its score must exceed. No key exceeds that of an atom that may not be chosen.
    bars: vec4u,
}

// Of four of the tile's atoms. If the first is not present, none is.
fn terms_of(i: vec4u, present: vec4<bool>) -> Terms {
    var terms = Terms(vec4u(), vec4(args.bar));
    var allowed = present;
    if present.x & (args.bias_at != ABSENT) {
        let at = args.bias_at + i;
        terms.bias = vec4(bias[at.x], bias[at.y], bias[at.z], bias[at.w]);
    }
    if present.x & (args.mask_at != ABSENT) {
        let bits = args.first_atom % 32 + i;
        let at = args.mask_at + bits / 32;
        let words = vec4(mask[at.x], mask[at.y], mask[at.z], mask[at.w]);
        allowed &= (words & (vec4(1u) << (bits % 32))) == vec4u();
    }
    // Thresholds take the place of a mask, and its binding.
    if present.x & (args.thresholds_at != ABSENT) {
        let at = args.thresholds_at + i;
        terms.bars = max(terms.bars, keys_of(vec4(mask[at.x], mask[at.y], mask[at.z], mask[at.w]), 0u));
    }
    terms.bars = select(vec4(0xffffffffu), terms.bars, allowed);
    return terms;
}
