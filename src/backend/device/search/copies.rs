//! The quantised copies of a dictionary on a device.

use std::ops::Range;

use super::launch::{Form, Quantise};
use crate::{
    Error, Result,
    backend::{Array, Atoms, Backend, MatrixView},
    search::Screen,
};

/// Each screen's copy is made when a search first wants it.
#[derive(Default)]
pub(crate) struct Copies([Slot; 2]);

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Made {
        codes: MatrixView,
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
        let slot = &mut self.0[screen as usize];
        if let Slot::Empty = slot {
            let (records, faults) = (atoms.count().div_ceil(screen.group()), backend.faults());
            let words = screen.record_words(atoms.width());
            let made = Array::matrix(backend, "atoms' codes", records, words).and_then(|array| {
                let codes = MatrixView::new(array, records, words);
                fill(quantise(screen, atoms, &codes, 0..atoms.count())).map(|()| codes)
            });
            *slot = match made {
                Err(Error::OutOfMemory(_)) => Slot::Refused,
                codes => Slot::Made { codes: codes?, faults, was_recorded: false },
            };
        }
        Ok(if let Slot::Made { codes, .. } = slot { Some(codes.clone()) } else { None })
    }

    pub fn is_refused(&self, screen: Screen) -> bool {
        matches!(self.0[screen as usize], Slot::Refused)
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
    let (group, values) = (screen.group(), &atoms.values);
    let (mut first, mut all) = (changed.start / group * group, Vec::new());
    while first < changed.end {
        let together = values.run_from(first).min(group * codes.run_from(first / group));
        let end = changed.end.min(first + together);
        let records = codes.view(first / group..end.div_ceil(group));
        all.push(Quantise::new(form, atoms.width(), values.view(first..end), records));
        first = end;
    }
    all
}
