// Atoms that are stored as halves. `src/plan/search/format.rs` defines their records.

// Four columns, given the last two words of their record, which for the cosine are its factors.
fn widened(words: vec2u, last: vec2u) -> vec4f {
    let values = from_halves(ATOM_PACKING, split_halves(words));
    if HAS_FACTORS == 0 {
        return values;
    }
    return values * bitcast<f32>(last.x) * (1 / bitcast<f32>(last.y));
}
