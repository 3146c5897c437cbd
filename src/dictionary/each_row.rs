//! Searches in which each row has its own list of allowed atoms, or a long one of excluded atoms.
//!
//! Rows are searched together wherever that is faster, for more atoms than they want, and those that
//! fail a row's lists are dropped. A row that is left short is searched again, in a way that cannot fail.

use super::{Dictionary, Scorer, range::PASS, resident::Waiting, row_lists::RowLists};
use crate::{Matrix, Result, Shortlists, sort::sort_by_key};

/// What reading all the atoms costs a search, in rows.
const READING: f64 = 16.0;
/// How many times as long it takes to score a listed atom as to screen one.
const LISTED: f64 = 4.0;
/// The same for finding, rescoring and sorting one more place of a shortlist.
const PLACE: f64 = 200.0;

/// A row, and how many atoms to fetch for it.
type Want = (usize, usize);

struct EachRow<'a> {
    scorer: Scorer,
    lists: &'a RowLists,
    rows: Matrix<'a>,
    waiting: Waiting,
    found: Shortlists,
}

impl Scorer {
    pub(super) async fn search_each_row(
        &self,
        (dictionary, lists): (&Dictionary, &RowLists),
        rows: Matrix<'_>,
        waiting: Waiting,
    ) -> Result<Shortlists> {
        dictionary.require_width("rows", rows.width())?;
        let (_, route) = dictionary.route(&self.workload(dictionary, rows.rows())?)?;
        let found = Shortlists::new(self.rank, self.top, rows.rows(), dictionary.count, route)?;
        let scorer = Self { top: self.top.min(dictionary.count), ..*self };
        let (mut search, all) =
            (EachRow { scorer, lists, rows, waiting, found }, dictionary.with_row_lists(None));
        if dictionary.count == 0 {
            return Ok(search.found);
        }

        let (together, mut apart) = search.divide(dictionary.count);
        apart.extend(search.fetch(&all, together).await?);
        sort_by_key(&mut apart, |&row| (lists.group(row), row));
        for group in apart.chunk_by(|&a, &b| lists.group(a) == lists.group(b)) {
            let own = match lists.allowed(group[0]) {
                Some(allowed) => all.narrowed_to(allowed)?,
                None => Some(all.share()),
            };
            if let Some(own) = own {
                let sure = |&row: &usize| (scorer.top + lists.excluded(row).len(), row);
                search.fetch(&own, group.iter().map(sure).collect()).await?;
            }
        }
        Ok(search.found)
    }
}

impl EachRow<'_> {
    /// The rows to search together, and those that are better searched with just their allowed atoms.
    fn divide(&self, atoms: usize) -> (Vec<Want>, Vec<usize>) {
        let (lists, top, all) = (self.lists, self.scorer.top, atoms as f64);
        // Too few atoms pass only if their number is three deviations below its mean.
        let enough = top as f64 + 3.0 * (top as f64).sqrt() + 4.0;
        let (mut rows, mut together, mut apart) =
            (Vec::from_iter(0..self.rows.rows()), Vec::new(), Vec::new());
        sort_by_key(&mut rows, |&row| lists.group(row));
        for group in rows.chunk_by(|&a, &b| lists.group(a) == lists.group(b)) {
            let allowed = lists.allowed(group[0]).map(|allowed| allowed.len() as f64 / all);
            let (count, places) =
                (group.len() as f64, allowed.map_or(top as f64, |it| enough / it));
            let alone = allowed.map(|share| (count + READING) * (LISTED * share).min(1.0));
            if alone.is_some_and(|alone| alone <= count * (1.0 + PLACE * places / all)) {
                apart.extend(group);
                continue;
            }
            together.extend(group.iter().map(|&row| {
                // A short list may be all of a row's best atoms, but a very long one is seldom so.
                let excluded = lists.excluded(row).len() as f64;
                let likely = (places + 1024.0) / (1.0 - excluded / all).max(0.01);
                (likely.min(places + excluded) as usize, row)
            }));
        }
        (together, apart)
    }

    /// Fills the shortlists of those rows for which enough atoms pass, and returns the others.
    async fn fetch(&mut self, dictionary: &Dictionary, mut wants: Vec<Want>) -> Result<Vec<usize>> {
        let (top, width, mut short) = (self.scorer.top, self.rows.width(), Vec::new());
        // One long list must not slow all the rows.
        let class = |&(places, _): &Want| (places / (top + 16)).max(1).ilog2() / 2;
        sort_by_key(&mut wants, class);
        for alike in wants.chunk_by(|a, b| class(a) == class(b)) {
            let places = alike.iter().map(|want| want.0).fold(1, usize::max).min(dictionary.count);
            for pass in alike.chunks((PASS / places.max(width)).max(1)) {
                let rows = Vec::from_iter(pass.iter().map(|want| want.1));
                let (scorer, values) =
                    (Scorer { top: places, ..self.scorer }, self.rows.gather(&rows)?);
                let values = Matrix::new(&values, width)?;
                let fetched = scorer.route_and_search(dictionary, values, self.waiting).await?;
                self.found.route = fetched.route().clone();
                self.found.statistics += fetched.statistics();
                for (index, &row) in rows.iter().enumerate() {
                    let passing =
                        fetched.row(index).filter(|&(atom, _)| self.lists.passes(row, atom));
                    let best = Vec::from_iter(passing.take(top));
                    let has_all = fetched.row(index).len() < places || places == dictionary.count;
                    match has_all || best.len() == top {
                        true => self.found.set_row(row, best),
                        false => short.push(row),
                    }
                }
            }
        }
        Ok(short)
    }
}
