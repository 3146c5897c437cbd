//! The screen: integer scores against a quantised copy of the dictionary rule out nearly every
//! atom, and only the rest are scored in f32. `src/backend/screens.md` proves that none is lost.

mod candidates;
mod codes;
mod dots;
mod judge;
mod kernel;
mod quantise;
mod scan;
mod walk;

use std::{ops::Range, sync::Arc};

pub(super) use dots::Dots;
use fearless_simd::Level;
use kernel::FEW_ROWS;
pub(super) use kernel::Rest;
use parking_lot::Mutex;
pub(super) use walk::Walk;

use super::source::Source;
use crate::{
    Result,
    backend::{
        Atoms, Search,
        host::{Codes, Reading},
    },
    plan::search::{Metric, tiles::Workload},
};

/// This many rows repay quantising atoms that may then change again.
const ROWS_TO_REBUILD: usize = 192;

/// A dictionary's screen, once there is one. It may be out of date.
#[derive(Default)]
pub(crate) struct ScreenCache {
    screen: Mutex<Option<Arc<Codes>>>,
    /// A version of the atoms, and the rows that have been searched in it with no screen.
    unscreened: Mutex<(u64, usize)>,
}

impl ScreenCache {
    fn count_rows(&self, version: u64, rows: usize) -> usize {
        let mut seen = self.unscreened.lock();
        *seen = (version, rows + if seen.0 == version { seen.1 } else { 0 });
        seen.1
    }

    pub fn keep(&self, codes: Codes) -> Arc<Codes> {
        self.screen.lock().insert(Arc::new(codes)).clone()
    }

    fn current(&self, source: &Source<'_>) -> Option<Arc<Codes>> {
        self.screen.lock().clone().filter(|screen| screen.version == source.version())
    }

    pub fn bytes(&self) -> u64 {
        self.screen.lock().as_ref().map_or(0, |screen| screen.bytes())
    }
}

/// Brings the screen up to date, given that only `changed` differs since it last was.
pub(super) fn refresh(
    level: Level,
    cache: &ScreenCache,
    atoms: &Atoms,
    changed: Range<usize>,
) -> Result<()> {
    if !atoms.suit_a_screen(1) {
        return Ok(());
    }
    let reading = Reading::lock(atoms.arrays());
    rebuild(level, cache, &Source::new(&reading, atoms)?, changed).map(drop)
}

/// The screen of the atoms as they are, if they suit one.
pub(super) fn codes(
    level: Level,
    cache: &ScreenCache,
    atoms: &Atoms,
) -> Result<Option<Arc<Codes>>> {
    if !atoms.suit_a_screen(1) {
        return Ok(None);
    }
    let reading = Reading::lock(atoms.arrays());
    let source = Source::new(&reading, atoms)?;
    cache
        .current(&source)
        .map_or_else(|| rebuild(level, cache, &source, 0..source.count), Ok)
        .map(Some)
}

/// How many times as fast as the plain kernel the screen does a search, on the processors that suit
/// it best. So no list that is short enough to do without it is slower.
pub(super) fn gain(atoms: &Atoms, work: &Workload) -> f32 {
    match work.rows {
        _ if !atoms.suit_a_screen(work.top) => 1.0,
        ..=FEW_ROWS => 7.0,
        _ if atoms.format.metric == Metric::Distance => 5.5,
        _ => 4.0,
    }
}

/// The screen, if this search would gain by it.
pub(super) fn for_search(
    level: Level,
    cache: &ScreenCache,
    op: &Search<'_>,
    source: &Source<'_>,
) -> Result<Option<Arc<Codes>>> {
    if !op.atoms.suit_a_screen(op.top()) {
        return Ok(None);
    }
    let current = cache.current(source);
    if current.is_some() || cache.count_rows(source.version(), op.rows.rows()) < ROWS_TO_REBUILD {
        return Ok(current);
    }
    rebuild(level, cache, source, 0..source.count).map(Some)
}

fn rebuild(
    level: Level,
    cache: &ScreenCache,
    source: &Source<'_>,
    changed: Range<usize>,
) -> Result<Arc<Codes>> {
    let reusable = cache.screen.lock().take().and_then(Arc::into_inner);
    let (mut codes, changed) = match reusable {
        Some(codes) => (codes, changed),
        None => (Codes::new(Vec::new(), Vec::new(), 1.0), 0..source.count),
    };
    codes.quantise(level, source, changed).map(|()| cache.keep(codes))
}
