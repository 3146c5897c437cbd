//! The order in which the atoms are visited.

use std::ops::Range;

use crate::memory::split;

/// `atoms` in parts of `step`, by sweeps that each halve the gaps that the earlier ones left.
///
/// Sorted atoms would otherwise all enter a shortlist in turn. This way any start of the walk is a
/// sample of the whole, so floors rise, and ties show, as early as in shuffled atoms. The parts come in
/// runs that are long enough to stream from memory, if so few `rows` would wait for it.
pub(super) fn scattered(
    atoms: Range<usize>,
    step: usize,
    atom_bytes: usize,
    rows: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    const STREAM_BYTES: usize = 1 << 18;
    let run = (STREAM_BYTES / atom_bytes / rows / rows).max(1).next_multiple_of(step);
    let runs = atoms.len().div_ceil(run);
    let gaps = (0..runs.next_power_of_two().ilog2()).rev().map(|power| 1 << power);
    let later = gaps.flat_map(move |gap| (gap..runs).step_by(2 * gap));
    (0..runs.min(1)).chain(later).flat_map(move |index| {
        let start = atoms.start + index * run;
        split(start..atoms.end.min(start + run), step)
    })
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn every_part_comes_once(start in 0..99_usize, len in 0..9000_usize, rows in 1..40_usize) {
        let mut parts = Vec::from_iter(scattered(start..start + len, 16, 500, rows));
        parts.sort_by_key(|part| part.start);
        proptest::prop_assert_eq!(parts, Vec::from_iter(split(start..start + len, 16)));
    }
}
