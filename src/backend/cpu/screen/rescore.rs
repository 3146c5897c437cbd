//! Scoring a row's candidates exactly, the likeliest first.

use fearless_simd::{f32x16, prelude::*};

use super::{probe::Probe, walk::Walk};
use crate::{
    backend::cpu::{product::Row, single, source::Panel},
    plan::search::tiles::PANEL,
    results::Rank,
};

/// Offers a row its candidates' scores, until those rule the others out. Returns how many it scored, and
/// whether they hold all that the row needs. If they do not, the row is as it was.
#[inline(always)]
pub(super) fn rescore<S: Simd>(
    simd: S,
    walk: &Walk<'_>,
    row: &mut Row<'_>,
    probe: &mut Probe,
    panel: &mut Panel,
) -> (usize, bool) {
    let (source, survivors) = (walk.source, probe.candidates.survivors(simd));
    let before = probe.candidates.has_hoped.then(|| row.best.clone());
    let records = |some: &[(f32, u32)]| source.records_at(some.len(), |at| some[at].1 as usize);

    let mut parts = survivors.chunks(PANEL).map(|some| (some, records(some))).peekable();
    let (mut scored, mut prune_at) = (0, walk.top);
    while let Some((some, records)) = parts.next() {
        if scored >= prune_at {
            row.best.prune();
            prune_at = scored + walk.top / 4;
            if some[0].0 < probe.floor_for(row.best.floor(0)) {
                break;
            }
        }
        let next = parts.peek().map_or(&records, |(_, next)| next);
        let sums = single::sums(simd, source, row.values, [&records, next], panel);
        let mut bias = [0.0; PANEL];
        bias.iter_mut().zip(some).for_each(|(bias, &(_, atom))| *bias = source.bias(atom as usize));
        let scores = source.scores(sums, f32x16::load_array(simd, bias));
        for (&(_, atom), score) in some.iter().zip(scores.to_array()) {
            let merit = if walk.rank == Rank::Magnitude { score.abs() } else { score };
            if source.threshold(atom as usize).is_none_or(|threshold| merit > threshold) {
                row.best.offer(atom, score);
            }
        }
        scored += some.len();
    }

    row.best.prune();
    match before {
        Some(before) if probe.floor_for(row.best.floor(0)) < probe.candidates.floor => {
            row.best = before;
            (scored, false)
        }
        _ => (scored, true),
    }
}
