//! Makes a view of a dictionary choose among only some of its atoms.

use std::sync::Arc;

use super::{Dictionary, barred::Bits, resident::Resident, row_lists::RowLists};
use crate::{
    Result,
    backend::{Array, Atoms, Chosen},
};

/// The words that turn the other atoms away.
enum Gate {
    Mask(Vec<u32>),
    Thresholds(Vec<u32>),
}

impl Dictionary {
    pub(super) fn row_lists(&self) -> Option<&RowLists> {
        self.narrowed.as_ref()?.lists.as_deref()
    }

    /// The same view with other lists for its rows.
    pub(super) fn with_row_lists(&self, lists: Option<RowLists>) -> Self {
        let mut view = self.share();
        if let Some(narrowed) = &mut view.narrowed {
            narrowed.lists = lists.map(Arc::new);
        }
        view
    }

    /// Gives its copies the allowed atoms in both the forms that a search may choose between: as a gate
    /// and, if they are few enough for scoring them alone to be the faster way, as a list.
    pub(super) fn narrow(&mut self, allowed: &Bits) -> Result<()> {
        let list = (allowed.count() <= self.count / 2).then(|| allowed.atoms().into());
        let gate = match self.narrowed.as_ref().and_then(|it| it.thresholds.as_deref()) {
            None => Gate::Mask(allowed.complement(self.count).0),
            Some(all) => {
                Gate::Thresholds(Vec::from_iter((0..).zip(all).map(|(atom, &threshold)| {
                    f32::to_bits(if allowed.contains(atom) { threshold } else { f32::INFINITY })
                })))
            }
        };
        self.replace(&|copy| {
            copy.set_gate(&gate)?;
            copy.listed = list.as_ref().map(|list| copy.only(list)).transpose()?.flatten();
            Ok(())
        })
    }

    /// The same view with only those of its atoms that are in an ascending list. It is `None` if there are none.
    pub(super) fn narrowed_to(&self, list: &[u32]) -> Result<Option<Self>> {
        /// With less than this share of the atoms, no search would choose the gate, which takes time for each.
        const FEW: usize = 16;
        let allowed = self.narrowed.as_ref().and_then(|it| it.allowed.as_deref());
        let is_open = |&atom: &u32| match allowed {
            Some(allowed) => allowed.contains(atom),
            None => !self.barred.contains(atom),
        };
        let list: Arc<[u32]> = list.iter().copied().filter(is_open).collect();
        if list.is_empty() {
            return Ok(None);
        }
        let mut view = self.share();
        if list.len() <= self.count / FEW && self.copies().all(|copy| copy.can_list(&list)) {
            view.replace(&|copy| {
                copy.listed = copy.only(&list)?;
                copy.listed.iter().for_each(|listed| copy.atoms = listed.clone());
                Ok(())
            })?;
        } else {
            view.narrow(&list.iter().copied().collect())?;
        }
        Ok(Some(view))
    }
}

impl Resident {
    fn set_gate(&mut self, gate: &Gate) -> Result<()> {
        (self.atoms.mask, self.atoms.thresholds) = match gate {
            Gate::Mask(words) => (Some(self.mask(words)?), None),
            Gate::Thresholds(words) => (None, Some(self.array("thresholds", words)?)),
        };
        Ok(())
    }

    fn can_list(&self, list: &[u32]) -> bool {
        list.len() <= self.engine.as_backend().limits().reach()
    }

    /// Its atoms as a search that walks a list is to see them, if it can.
    fn only(&self, list: &Arc<[u32]>) -> Result<Option<Atoms>> {
        if !self.can_list(list) {
            return Ok(None);
        }
        let sent = self.engine.device().map(|_| self.array("allowed atoms", list)).transpose()?;
        let view = sent.iter().flat_map(Array::views).next().cloned();
        let subset = Some(Chosen::Listed(list.clone(), view));
        Ok(Some(Atoms { subset, mask: None, ..self.atoms.clone() }))
    }
}
