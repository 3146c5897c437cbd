//! The atoms that each row of a search may get, or may not.

use std::{ops::Range, sync::Arc};

use hashbrown::HashMap;

use crate::{Error, Result};

/// A set of atoms for each row. Rows that were given the same long list share it.
#[derive(Clone)]
pub(super) struct Lists {
    /// Each set in ascending order.
    atoms: Arc<Vec<u32>>,
    spans: Vec<Range<usize>>,
}

impl Lists {
    /// `convert` adds a list's atoms to a vector.
    pub fn new<'a, N: Copy + Eq + std::hash::Hash + 'a>(
        lists: impl ExactSizeIterator<Item = &'a [N]>,
        convert: impl Fn(&[N], &mut Vec<u32>) -> Result<()>,
    ) -> Result<Self> {
        /// A shorter list is converted as quickly as it is recognised.
        const LONG: usize = 8;
        let (mut atoms, mut spans) = (Vec::new(), Vec::with_capacity(lists.len()));
        let (mut seen, mut set) = (HashMap::<_, (&[N], Range<usize>)>::new(), Vec::new());
        for list in lists {
            let len = list.len();
            let key = (len >= LONG).then(|| (len, [0, len / 2, len - 1].map(|at| list[at])));
            if let Some((earlier, span)) = key.and_then(|key| seen.get(&key))
                && (std::ptr::eq(*earlier, list) || *earlier == list)
            {
                spans.push(span.clone());
                continue;
            }
            convert(list, &mut set)?;
            set.sort_unstable();
            set.dedup();
            let span = atoms.len()..atoms.len() + set.len();
            atoms.append(&mut set);
            seen.extend(key.map(|key| (key, (list, span.clone()))));
            spans.push(span);
        }
        Ok(Self { atoms: atoms.into(), spans })
    }

    fn get(&self, row: usize) -> &[u32] {
        &self.atoms[self.spans[row].clone()]
    }

    fn of_rows(&self, rows: &[usize]) -> Self {
        let spans = rows.iter().map(|&row| self.spans[row].clone()).collect();
        Self { atoms: self.atoms.clone(), spans }
    }
}

/// It has at least one of the two.
#[derive(Clone)]
pub(super) struct RowLists {
    pub allowed: Option<Lists>,
    pub excluded: Option<Lists>,
}

impl RowLists {
    pub fn allowed(&self, row: usize) -> Option<&[u32]> {
        Some(self.allowed.as_ref()?.get(row))
    }

    /// It is the same for the rows that share their allowed atoms.
    pub fn group(&self, row: usize) -> Option<(usize, usize)> {
        self.allowed.as_ref().map(|lists| (lists.spans[row].start, lists.spans[row].end))
    }

    pub fn excluded(&self, row: usize) -> &[u32] {
        self.excluded.as_ref().map_or(&[], |lists| lists.get(row))
    }

    pub fn passes(&self, row: usize, atom: u32) -> bool {
        self.excluded(row).binary_search(&atom).is_err()
            && self.allowed(row).is_none_or(|atoms| atoms.binary_search(&atom).is_ok())
    }

    pub fn of_rows(&self, rows: &[usize]) -> Self {
        let [allowed, excluded] =
            [&self.allowed, &self.excluded].map(|lists| Some(lists.as_ref()?.of_rows(rows)));
        Self { allowed, excluded }
    }

    /// How many more places make any shortlist hold its row's best `top`, if they are few.
    pub fn spare_places(&self, top: usize) -> Option<usize> {
        let longest = self.excluded.as_ref()?.spans.iter().map(Range::len).max().unwrap_or(0);
        (self.allowed.is_none() && longest <= top.saturating_add(16)).then_some(longest)
    }

    pub fn require_rows(&self, rows: usize) -> Result<()> {
        for (lists, verb) in [(&self.allowed, "allowed"), (&self.excluded, "excluded")] {
            if let Some(len) = lists.as_ref().map(|it| it.spans.len()).filter(|&len| len != rows) {
                return Err(Error::Shape(format!(
                    "{len} lists of atoms are {verb}, for {rows} rows"
                )));
            }
        }
        Ok(())
    }
}
