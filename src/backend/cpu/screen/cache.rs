//! When a dictionary's codes are made.
//!
//! Making them costs as much as a dozen plain searches of one row. So a change only notes what is out
//! of date, and searches go without codes until they have lost as much time as mending those takes.
//! That is never more than twice the cost of knowing the future.

use std::{ops::Range, sync::Arc};

use fearless_simd::Level;
use parking_lot::Mutex;

use crate::{
    Result,
    backend::{
        Atoms, Search,
        cpu::source::Source,
        host::{Codes, Reading},
    },
    plan::search::{host::host_places, tiles::PANEL},
};

/// Quantising an atom takes as long as the screen saves on so many rows of a large batch.
const ROWS_TO_QUANTISE: u64 = 192;
/// What reading the atoms in f32 adds to each batch, in the same unit.
const ROWS_TO_READ: u64 = 16;

/// It stays locked while codes are made, so that two searches never both make them.
#[derive(Default)]
pub(crate) struct ScreenCache(Mutex<State>);

#[derive(Default)]
struct State {
    codes: Option<Arc<Codes>>,
    /// The atoms that have changed since those were made, in the order of the changes.
    stale: Vec<Range<usize>>,
    stale_atoms: usize,
    /// Of the atoms, when those two last described them. Writing a tensor changes it unannounced.
    version: u64,
    /// What the searches since then have lost.
    lost_rows: u64,
}

impl ScreenCache {
    pub fn adopt(&self, codes: Codes) {
        *self.0.lock() = State { codes: Some(codes.into()), ..State::default() };
    }

    pub fn bytes(&self) -> u64 {
        self.0.lock().codes.as_ref().map_or(0, |codes| codes.bytes())
    }

    pub fn note_change(&self, atoms: &Atoms, changed: Range<usize>) {
        let version = atoms.records.array.version().unwrap_or_default();
        let mut state = self.0.lock();
        state.version = version;
        state.note_change(changed, atoms.count);
    }

    /// The codes of the atoms as they are, if they suit a screen.
    pub fn codes(&self, level: Level, atoms: &Atoms) -> Result<Option<Arc<Codes>>> {
        if !atoms.suit_a_screen(1) {
            return Ok(None);
        }
        let reading = Reading::lock(atoms.arrays().chain(&atoms.own_mask));
        self.get(level, &Source::new(&reading, atoms)?, |_| true)
    }

    /// The codes, if this search would gain by them.
    pub(in crate::backend::cpu) fn for_search(
        &self,
        level: Level,
        op: &Search<'_>,
        source: &Source<'_>,
    ) -> Result<Option<Arc<Codes>>> {
        let rows = op.tiling.all_rows;
        if !op.atoms.suit_a_screen(host_places(rows, op.top(), op.atoms.has_threshold())) {
            return Ok(None);
        }
        self.get(level, source, |state| {
            state.lost_rows = state.lost_rows.saturating_add(rows as u64 + ROWS_TO_READ);
            let cost = ROWS_TO_QUANTISE * state.stale_atoms as u64 / source.count as u64;
            state.lost_rows >= cost || op.tiling.is_requested
        })
    }

    fn get(
        &self,
        level: Level,
        source: &Source<'_>,
        is_worth_mending: impl FnOnce(&mut State) -> bool,
    ) -> Result<Option<Arc<Codes>>> {
        let state = &mut *self.0.lock();
        if state.version != source.version() {
            (state.version, state.lost_rows) = (source.version(), 0);
            state.note_change(0..source.count, source.count);
        } else if state.codes.is_none() {
            state.note_change(0..source.count, source.count);
        }
        if !state.stale.is_empty() {
            if !is_worth_mending(state) {
                return Ok(None);
            }
            state.mend(level, source)?;
        }
        Ok(state.codes.clone())
    }
}

impl State {
    fn note_change(&mut self, changed: Range<usize>, count: usize) {
        // Any change costs a whole panel, unless it carries on from the last.
        let apart = changed.len() + PANEL;
        match self.stale.last_mut() {
            Some(last) if last.end == changed.start => {
                (last.end, self.stale_atoms) = (changed.end, self.stale_atoms + changed.len());
            }
            _ => {
                self.stale.push(changed);
                self.stale_atoms += apart;
            }
        }
        if self.stale_atoms >= count {
            (self.stale, self.stale_atoms) = (Vec::from_iter(Some(0..count)), count);
        }
    }

    /// If it fails there are no codes.
    fn mend(&mut self, level: Level, source: &Source<'_>) -> Result<()> {
        let mut codes = self.codes.take().and_then(Arc::into_inner).unwrap_or_else(|| {
            self.note_change(0..source.count, source.count);
            Codes::empty()
        });
        codes.quantise(level, source, &self.stale)?;
        *self = Self { codes: Some(codes.into()), version: self.version, ..Self::default() };
        Ok(())
    }
}
