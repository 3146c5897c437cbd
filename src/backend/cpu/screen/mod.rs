//! The screen: integer scores against a quantised copy of the dictionary rule out nearly every
//! atom, and only the rest are scored in f32. `src/backend/screens.md` proves that none is lost.

mod cache;
mod candidates;
mod centre;
mod codes;
mod dots;
mod judge;
mod kernel;
mod probe;
mod quantise;
mod rescore;
mod scan;
mod walk;

pub(super) use cache::ScreenCache;
pub(super) use dots::Dots;
pub(super) use walk::Walk;

use crate::{
    backend::Atoms,
    plan::search::{
        Metric, Workload,
        host::{FEW_HOST_ROWS, host_places},
    },
};

/// About how many times as fast as the plain kernel the screen does a search. It is rather too high,
/// so that no list that is short enough to do without it is slower.
pub(super) fn gain(atoms: &Atoms, work: &Workload) -> f32 {
    match work.rows {
        _ if !atoms.suit_a_screen(host_places(work.rows, work.top, atoms.has_threshold())) => 1.0,
        ..=FEW_HOST_ROWS => 7.0,
        _ if atoms.format.metric == Metric::Distance => 5.5,
        _ => 4.0,
    }
}
