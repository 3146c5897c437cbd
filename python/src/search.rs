//! Searches of a dictionary, a batch of rows at a time, with their results in NumPy's memory.

use std::ops::Deref;

use pyo3::{prelude::*, types::PyByteArray};
use wgfuse::{BackendKind, Dictionary, Error, Limit, Matches, Matrix, Rank};

use crate::{
    buffers::{Lists, array, lists},
    error::{Result, TooManyMatches},
    filter::Filter,
    pool,
};

pub struct Search<'a, 'py, D> {
    /// Borrows it. A fork may come between two batches, so no lock is held then.
    pub dictionary: &'a (dyn Fn() -> D + Sync),
    pub backend: BackendKind,
    pub rows: &'a Bound<'py, PyAny>,
    pub filter: Filter,
}

impl<'py, D: Deref<Target = Dictionary>> Search<'_, 'py, D> {
    pub fn top(&self, top: usize) -> Result<Lists<'py>> {
        let found = self.batches(top, |dictionary, rows| Ok(dictionary.search(rows, top)?))?;
        let unused = if found[0].rank() == Rank::Distance { f32::INFINITY } else { -f32::INFINITY };
        Ok(lists(self.rows.py(), &found, unused, self.id())?)
    }

    /// The offsets, the scores and the ids.
    pub fn range(&self, cap: usize) -> Result<[Bound<'py, PyByteArray>; 3]> {
        let (py, mut total) = (self.rows.py(), 0);
        let found = self.batches(1, |dictionary, rows| {
            match dictionary.scorer(usize::MAX).range_search(dictionary, rows, cap - total) {
                Err(Error::Limit(Limit::Matches { .. })) => {
                    let problem = format!("the rows have more than max_results={cap} matches");
                    Err(TooManyMatches::new_err(problem).into())
                }
                found => Ok(found.inspect(|found| total += found.atoms().len())?),
            }
        })?;
        let (rows, id) = (|| found.iter().flat_map(Matches::iter), self.id());
        let offsets = array(py, 1 + rows().count(), |to: &mut [i64]| {
            rows().zip(1..).for_each(|((atoms, _), at)| to[at] = to[at - 1] + atoms.len() as i64);
        })?;
        let scores = array(py, total, |to: &mut [f32]| {
            found.iter().flat_map(Matches::scores).zip(to).for_each(|(&score, to)| *to = score);
        })?;
        let ids = array(py, total, |to: &mut [i64]| {
            found.iter().flat_map(Matches::atoms).zip(to).for_each(|(&atom, to)| *to = id(atom));
        })?;
        Ok([offsets, scores, ids])
    }

    fn id(&self) -> impl Fn(u32) -> i64 {
        let own = Some((self.dictionary)()).filter(|dictionary| dictionary.has_ids());
        move |atom| {
            own.as_ref().map_or(atom.into(), |own| own.id(atom).map_or(-1, u64::cast_signed))
        }
    }

    fn batches<T: Send>(
        &self,
        top: usize,
        mut find: impl FnMut(&Dictionary, Matrix<'_>) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let Self { dictionary, backend, rows, filter } = self;
        let batch = dictionary().batch_rows(top);
        pool::in_batches(*backend, rows, batch, |place, rows| {
            find(&*filter.of(&dictionary(), place)?, rows)
        })
    }
}
