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
    /// With the back end's count of faults when it was allocated.
    Made(MatrixView, u64),
    /// There was no room for it, so searches do without.
    Refused,
}

impl Copies {
    /// A screen's records, if there is room for them. `fill` is given what writes them when they are
    /// new, and must have that run before any later work.
    pub fn get(
        &mut self,
        backend: &dyn Backend,
        screen: Screen,
        atoms: &Atoms,
        fill: impl FnOnce(Vec<Quantise>) -> Result<()>,
    ) -> Result<Option<MatrixView>> {
        let slot = &mut self.0[screen as usize];
        if let Slot::Empty = slot {
            let records = atoms.count().div_ceil(screen.group());
            let (words, faults) = (screen.record_words(atoms.width()), backend.faults());
            *slot = match Array::matrix(backend, "atoms' codes", records, words) {
                Err(Error::OutOfMemory(_)) => Slot::Refused,
                array => {
                    let codes = MatrixView::new(array?, records, words);
                    fill(quantise(screen, atoms, &codes, 0..atoms.count()))?;
                    Slot::Made(codes, faults)
                }
            };
        }
        Ok(match slot {
            // A browser refuses an allocation only later, so after any fault none can be trusted.
            Slot::Made(codes, faults) if *faults == backend.faults() => Some(codes.clone()),
            _ => None,
        })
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
            let Slot::Made(codes, _) = &self.0[screen as usize] else { return None };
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
