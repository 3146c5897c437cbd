//! The quantised copies of a dictionary on a device.

use std::ops::Range;

use super::launch::{Form, Quantise};
use crate::{
    Error, Result,
    backend::{Array, Atoms, Backend, MatrixView, View},
    plan::search::Screen,
};

/// Each screen's copy is made when a search first wants it.
#[derive(Default)]
pub(crate) struct Copies([Slot; 2]);

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Made {
        /// With room for as many atoms as their records have.
        codes: MatrixView,
        /// Where those began when it was made.
        records: View,
        /// The back end's count of faults when it was allocated.
        faults: u64,
        /// An encoder of the caller's may then hold it, so it must be kept up to date for good.
        was_recorded: bool,
    },
    /// There was no room for it, so searches do without.
    Refused,
}

impl Copies {
    /// A screen's records, unless they were refused. If they are new, `fill` is given what writes
    /// them, and must have that run before any later work.
    pub fn get(
        &mut self,
        backend: &dyn Backend,
        screen: Screen,
        atoms: &Atoms,
        fill: impl FnOnce(Vec<Quantise>) -> Result<()>,
    ) -> Result<Option<MatrixView>> {
        let screen = screen.copy();
        let slot = &mut self.0[screen as usize];
        if let Slot::Empty = slot {
            let (records, faults) = (atoms.capacity().div_ceil(screen.group()), backend.faults());
            let words = screen.record_words(atoms.width());
            let made = Array::matrix(backend, "atoms' codes", records, words).and_then(|array| {
                let codes = MatrixView::new(array, records, words);
                fill(quantise(screen, atoms, &codes, 0..atoms.count)).map(|()| codes)
            });
            *slot = match made {
                Err(Error::OutOfMemory(_)) => Slot::Refused,
                codes => {
                    let records = atoms.records.view(0..1);
                    Slot::Made { codes: codes?, records, faults, was_recorded: false }
                }
            };
        }
        Ok(if let Slot::Made { codes, .. } = slot { Some(codes.clone()) } else { None })
    }

    pub fn is_refused(&self, screen: Screen) -> bool {
        matches!(self.0[screen.copy() as usize], Slot::Refused)
    }

    pub fn note_recorded(&mut self) {
        for slot in &mut self.0 {
            if let Slot::Made { was_recorded, .. } = slot {
                *was_recorded = true;
            }
        }
    }

    /// Gives up the copies that it can, and says whether there were any.
    pub fn make_room(&mut self) -> bool {
        let spare = |slot: &&mut Slot| matches!(slot, Slot::Made { was_recorded: false, .. });
        self.0.iter_mut().filter(spare).map(|slot| *slot = Slot::Refused).count() > 0
    }

    /// A browser refuses an allocation only later, so there any fault may have been a copy's.
    pub fn forget_doubtful(&mut self, backend: &dyn Backend) {
        for slot in self.0.iter_mut().filter(|_| cfg!(target_family = "wasm")) {
            if matches!(slot, Slot::Made { faults, .. } if *faults != backend.faults()) {
                *slot = Slot::Refused;
            }
        }
    }

    /// Keeps in step with atoms whose records have just been given more room.
    ///
    /// If those have moved, each copy is made again when it is next wanted, and any encoder that
    /// holds the old one has the old records with it.
    pub fn follow(&mut self, backend: &dyn Backend, atoms: &Atoms) -> Result<()> {
        for (screen, slot) in [Screen::Bytes, Screen::Halves].into_iter().zip(&mut self.0) {
            let Slot::Made { codes, records, was_recorded, .. } = slot else { continue };
            let (needed, words) = (atoms.capacity().div_ceil(screen.group()), codes.width());
            if *records != atoms.records.view(0..1) || (needed > codes.rows() && !*was_recorded) {
                *slot = Slot::Empty;
            } else if needed > codes.rows() && screen == Screen::Bytes {
                let more = Array::matrix(backend, "atoms' codes", needed - codes.rows(), words)?;
                *codes = MatrixView::new(codes.array.followed_by(&more), needed, words);
            }
        }
        Ok(())
    }

    /// What brings all the copies up to date with some atoms.
    pub fn refresh(&self, atoms: &Atoms, changed: Range<usize>) -> Vec<Quantise> {
        let each = |(screen, codes)| quantise(screen, atoms, codes, changed.clone());
        self.made().flat_map(each).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.made().map(|(_, codes)| 4 * codes.array.len() as u64).sum()
    }

    fn made(&self) -> impl Iterator<Item = (Screen, &MatrixView)> {
        [Screen::Bytes, Screen::Halves].into_iter().filter_map(|screen| {
            let Slot::Made { codes, .. } = &self.0[screen as usize] else { return None };
            Some((screen, codes))
        })
    }
}

/// Writes every record that holds one of the `changed` atoms.
fn quantise(
    screen: Screen,
    atoms: &Atoms,
    codes: &MatrixView,
    changed: Range<usize>,
) -> Vec<Quantise> {
    let form = if screen == Screen::Bytes { Form::Bytes } else { Form::AtomHalves };
    let (group, values) = (screen.group(), &atoms.records);
    // The halves serve only records that are in one piece.
    let last = if screen == Screen::Halves { values.run_from(0) } else { atoms.count };
    let changed = changed.start..changed.end.min(last);
    let (mut first, mut all) = (changed.start / group * group, Vec::new());
    while first < changed.end {
        let together = values.run_from(first).min(group * codes.run_from(first / group));
        let end = changed.end.min(first + together);
        let records = codes.view(first / group..end.div_ceil(group));
        all.push(Quantise::new(form, atoms.format, values.view(first..end), records));
        first = end;
    }
    all
}
