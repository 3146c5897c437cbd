//! Screens a tile with the fewest bits that pay, and then with more for the rows that those fail.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::{
    candidates::Policy,
    dots::{PackedRows, Resolution},
    probe::Probe,
    rescore::rescore,
    scan::Scan,
    walk::Walk,
};
use crate::{
    backend::{cpu::product::Row, host::Codes},
    plan::search::host::{FEW_HOST_ROWS, max_candidates, most_host_places},
    results::Statistics,
};

impl Codes {
    /// Leaves in `rows` those that the plain kernel must take.
    pub(in crate::backend::cpu) fn search(
        &self,
        walk: &Walk<'_>,
        rows: &mut Vec<&mut Row<'_>>,
        atoms: Range<usize>,
    ) -> Statistics {
        let mut statistics = Statistics::default();
        if rows.len() > FEW_HOST_ROWS && walk.expected_list() <= walk.affordable_list(&atoms) {
            statistics += self.pass(walk, Resolution::Bytes, rows, atoms.clone());
        }
        statistics += match rows.len() {
            0 => Statistics::default(),
            1..=FEW_HOST_ROWS => self.pass(walk, Resolution::Coarse, rows, atoms),
            _ => self.pass(walk, Resolution::Fine, rows, atoms),
        };
        statistics
    }

    fn pass(
        &self,
        walk: &Walk<'_>,
        resolution: Resolution,
        rows: &mut Vec<&mut Row<'_>>,
        atoms: Range<usize>,
    ) -> Statistics {
        let probes =
            dispatch!(walk.level, simd => self.probe(simd, walk, resolution, rows, atoms.clone()));
        let (mut probes, mut panel) = (probes.into_iter(), walk.source.panel());
        let mut statistics = Statistics::default();
        rows.retain_mut(|row| {
            let Some(mut probe) = probes.next().filter(|it| !it.candidates.is_abandoned) else {
                return true;
            };
            let (scored, is_done) =
                dispatch!(walk.level, simd => rescore(simd, walk, row, &mut probe, &mut panel));
            statistics.rescored_atoms += scored as u64;
            statistics.screened_scores += if is_done { (atoms.len() - scored) as u64 } else { 0 };
            !is_done
        });
        statistics
    }

    /// Finds each row's candidates, if there is a kernel for the resolution.
    #[inline(always)]
    fn probe<S: Simd>(
        &self,
        simd: S,
        walk: &Walk<'_>,
        resolution: Resolution,
        rows: &[&mut Row<'_>],
        atoms: Range<usize>,
    ) -> Vec<Probe> {
        let Some(shape) = walk.dots.shape::<S>(resolution) else { return Vec::new() };
        let (&Walk { source, rank, top, .. }, is_bytes) = (walk, resolution == Resolution::Bytes);
        let (width, quads) = (source.format.width, source.format.width.div_ceil(4));
        // A bound is about √P times the usual error, so this still allows for six times that.
        let hope = if is_bytes { (0.5 - 3.0 / (width as f32).sqrt()).max(0.0) } else { 0.0 };
        let most = most_host_places(rows.len(), source.count);
        let policy = Policy { rank, top, room: max_candidates(top.min(most)), hope };

        let mut packed = PackedRows::new(shape, quads, rows.len());
        let (mut room, mut rounded) = (vec![0.0; self.centre.len()], vec![0.0; 4 * quads]);
        let mut probes = Vec::with_capacity(rows.len());
        for row in rows {
            let rooms = [&mut room[..], &mut rounded];
            probes.push(Probe::new(simd, (walk, self, policy), row, &mut packed, rooms));
        }
        // A list that only a threshold limits grows with the atoms, so it can be seen to be too long.
        let foreseen = (top > most).then_some(policy.room / 16);
        let affordable =
            is_bytes.then(|| walk.affordable_list(&atoms)).into_iter().chain(foreseen).min();
        Scan::new(walk, &packed, &mut probes, affordable, &atoms)
            .run(simd, self, atoms, resolution);
        probes
    }
}

impl Walk<'_> {
    /// About how many candidates bytes leave a row, if the vectors are Gaussian.
    fn expected_list(&self) -> usize {
        if self.has_threshold { 0 } else { self.top * (100 + self.source.format.width) / 100 }
    }

    /// How many they may leave it and still beat the fine codes, which leave hardly any to spare. Each
    /// costs a read of the atom in f32, and some time in the list.
    fn affordable_list(&self, atoms: &Range<usize>) -> usize {
        let (width, kept) =
            (self.source.format.width, if self.has_threshold { 0 } else { self.top });
        let spare = (atoms.len() as u64 * width as u64 / (width as u64 + 320) / 64) as usize;
        if self.insists { usize::MAX } else { kept + spare }
    }
}
