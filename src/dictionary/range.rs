//! Searches for every atom that passes a filter, as shortlists that lengthen until none is full.

use std::ops::Range;

use super::{Dictionary, Scorer, resident::Waiting, routing::cores};
use crate::{
    Error, Limit, Matches, Matrix, Result,
    plan::search::{host, screen},
    results::{Route, Statistics},
};

/// The most numbers in the rows of one pass, or slots in its shortlists, unless it has just one row.
pub(super) const PASS: usize = 1 << 22;
/// How much longer a full shortlist is the next time.
const GROWTH: usize = 8;
/// The fewest rows that are searched apart, to see how long the others' shortlists should be.
const TRIAL_ROWS: usize = 96;

impl Scorer {
    /// Finds each row's atoms that pass a [threshold](crate::Filter::threshold), best first. It takes
    /// memory only for those that it finds, so the scorer's `top` may be `usize::MAX`, for all of them.
    ///
    /// ```
    /// use wgfuse::{Dictionary, Engine, Filter, Matrix, Scorer};
    ///
    /// let dictionary = Dictionary::new(&Engine::auto()?, Matrix::new(&[1.0, 3.0, 2.0], 1)?)?;
    /// let close = dictionary.filtered(Filter::new().threshold(1.5))?;
    /// let rows = Matrix::new(&[1.0, -1.0, 0.75], 1)?;
    /// let found = Scorer::by_value(usize::MAX).range_search(&close, rows, 1000)?;
    /// assert_eq!((found.offsets(), found.atoms()), (&[0, 2, 2, 3][..], &[1, 2, 1][..]));
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Limit`] with [`Limit::Matches`] as soon as the rows have more than `cap` atoms between them, and as
    /// [`Self::search`].
    #[cfg(not(target_family = "wasm"))]
    pub fn range_search(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
        cap: usize,
    ) -> Result<Matches> {
        pollster::block_on(self.search_in_passes(dictionary, rows, cap, Waiting::Block))
    }

    /// As `range_search`, yielding while a device works. It takes several passes, so a tensor under
    /// the dictionary must not change until it is done.
    ///
    /// # Errors
    /// As `range_search`.
    pub async fn range_search_async(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
        cap: usize,
    ) -> Result<Matches> {
        self.search_in_passes(dictionary, rows, cap, Waiting::Yield).await
    }

    /// The length of the first pass's shortlists.
    fn first_length(&self, dictionary: &Dictionary, rows: usize, route: &Route) -> usize {
        // A place is left for an excluded atom.
        let screened = screen::most_places(dictionary.count).clamp(17, 257) - 1;
        if route.backend.is_device() || self.budget.is_some() {
            return screened;
        }
        // On the host an unused slot costs next to nothing, and another pass as much as the first.
        let listed = dictionary.copies().find_map(|copy| copy.listed.as_ref());
        let atoms = listed.map_or(dictionary.count, |listed| listed.scored());
        let elements = atoms.saturating_mul(dictionary.width());
        screened.max(match rows {
            ..=host::FEW_HOST_ROWS => (elements / 512).min(PASS / 4),
            // Each thread's rows are planned for as if they would fill them.
            _ => (elements / 4096).min((1 << 15) / cores().max(8)),
        })
    }

    async fn search_in_passes(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
        cap: usize,
        waiting: Waiting,
    ) -> Result<Matches> {
        dictionary.require_width("rows", rows.width())?;
        let mut route = dictionary.route(&self.workload(dictionary, rows.rows())?)?.1;
        let most = self.top.min(dictionary.count.max(1)).min(cap.saturating_add(1));
        let mut top = self.first_length(dictionary, rows.rows(), &route).min(most);

        let (mut found, mut total) = (Found::new(rows.rows()), 0);
        let mut open = Vec::from_iter(0..rows.rows());
        while !open.is_empty() {
            let (mut full, mut rest) = (Vec::new(), &open[..]);
            // If most of the first rows fill their shortlists, the others wait for longer ones.
            while !rest.is_empty() && 2 * full.len() <= open.len() - rest.len() {
                let is_first = found.statistics == Statistics::default();
                let len = match is_first && !route.backend.is_device() {
                    true => (rest.len() / 4).max(TRIAL_ROWS),
                    false => rest.len(),
                };
                let len = len.min(rest.len()).min((PASS / top.max(rows.width())).max(1));
                let some = rest.split_off(..len).unwrap_or_default();
                let (values, own) = (rows.gather(some)?, dictionary.row_lists());
                let view = dictionary.with_row_lists(own.map(|lists| lists.of_rows(some)));
                let (scorer, values) = (Self { top, ..*self }, Matrix::new(&values, rows.width())?);
                let lists = scorer.search_rows(&view, values, waiting).await?;
                if is_first {
                    route = lists.route().clone();
                }
                found.statistics += lists.statistics();
                for (&row, (atoms, scores)) in some.iter().zip(lists.iter()) {
                    total = total - found.spans[row].len() + atoms.len();
                    if atoms.len() == top && top < most {
                        found.spans[row] = 0..top;
                        full.push(row);
                    } else {
                        found.keep(row, atoms, scores);
                    }
                }
                if total > cap {
                    return Err(Error::Limit(Limit::Matches { cap }));
                }
            }
            full.extend(rest);
            (open, top) = (full, top.saturating_mul(GROWTH).min(most));
        }

        let mut matches = Matches {
            offsets: vec![0],
            atoms: Vec::with_capacity(total),
            scores: Vec::with_capacity(total),
            route,
            statistics: found.statistics,
        };
        for span in found.spans {
            matches.atoms.extend_from_slice(&found.atoms[span.clone()]);
            matches.scores.extend_from_slice(&found.scores[span]);
            matches.offsets.push(matches.atoms.len());
        }
        Ok(matches)
    }
}

/// The rows' matches, in the order in which the rows were finished.
#[derive(Default)]
struct Found {
    /// Where each row's are. For a row that is not finished, it is as long as they are known to be.
    spans: Vec<Range<usize>>,
    atoms: Vec<u32>,
    scores: Vec<f32>,
    statistics: Statistics,
}

impl Found {
    fn new(rows: usize) -> Self {
        Self { spans: vec![0..0; rows], ..Self::default() }
    }

    fn keep(&mut self, row: usize, atoms: &[u32], scores: &[f32]) {
        self.spans[row] = self.atoms.len()..self.atoms.len() + atoms.len();
        self.atoms.extend_from_slice(atoms);
        self.scores.extend_from_slice(scores);
    }
}
