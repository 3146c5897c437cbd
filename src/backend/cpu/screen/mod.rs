//! The screen: integer scores against a quantised copy of the dictionary rule out nearly every
//! atom, and only the rest are scored in f32. `docs/screen.md` proves that none is lost.

mod candidates;
mod codes;
mod dots;
mod judge;
mod kernel;
mod quantise;

use std::{ops::Range, sync::Arc};

pub(super) use codes::Screen;
pub(super) use dots::Dots;
use fearless_simd::Level;
pub(super) use kernel::Rest;
use parking_lot::Mutex;

use super::source::Source;
use crate::{
    Result,
    backend::{Atoms, Search, host::Reading},
};

/// This many rows repay quantising atoms that may then change again.
const ROWS_TO_REBUILD: usize = 192;

/// A dictionary's screen, once there is one. It may be out of date.
#[derive(Default)]
pub(crate) struct ScreenCache {
    screen: Mutex<Option<Arc<Screen>>>,
    /// A version of the atoms, and the rows that have been searched in it with no screen.
    unscreened: Mutex<(u64, usize)>,
}

impl ScreenCache {
    fn count_rows(&self, version: u64, rows: usize) -> usize {
        let mut seen = self.unscreened.lock();
        *seen = (version, rows + if seen.0 == version { seen.1 } else { 0 });
        seen.1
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

/// The screen, if this search would gain by it.
pub(super) fn for_search(
    level: Level,
    cache: &ScreenCache,
    op: &Search<'_>,
    source: &Source<'_>,
) -> Result<Option<Arc<Screen>>> {
    if !op.atoms.suit_a_screen(op.top()) {
        return Ok(None);
    }
    let current =
        cache.screen.lock().clone().filter(|screen| screen.version == source.values.version);
    if current.is_some()
        || cache.count_rows(source.values.version, op.rows.rows()) < ROWS_TO_REBUILD
    {
        return Ok(current);
    }
    rebuild(level, cache, source, 0..source.count).map(Some)
}

fn rebuild(
    level: Level,
    cache: &ScreenCache,
    source: &Source<'_>,
    changed: Range<usize>,
) -> Result<Arc<Screen>> {
    let reusable = cache.screen.lock().take().and_then(Arc::into_inner);
    let (mut screen, changed) = match reusable {
        Some(screen) => (screen, changed),
        None => (Screen::new(source.count, source.width)?, 0..source.count),
    };
    screen.quantise(level, source, changed);
    Ok(cache.screen.lock().insert(Arc::new(screen)).clone())
}
