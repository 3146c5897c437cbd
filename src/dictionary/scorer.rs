use super::{
    Dictionary, SearchPlan,
    resident::{Method, Resident, Rows, Waiting},
    row_lists::RowLists,
};
use crate::{
    Error, Result, Tensor,
    numbers::Matrix,
    plan::search::{Metric, Workload, tiles::Request},
    results::{Rank, Reason, Route, Shortlists},
};

impl Dictionary {
    /// Finds each row's `k` best atoms, exactly: the highest scores or, by distance, the nearest. They
    /// come best first, ties go to the lower atom, and a NaN score or a masked atom is never chosen.
    ///
    /// ```
    /// use wgfuse::{Dictionary, Engine, Matrix};
    ///
    /// let dictionary = Dictionary::new(&Engine::auto()?, Matrix::new(&[2.0, -3.0, 5.0], 1)?)?;
    /// let best = dictionary.search(Matrix::new(&[1.0], 1)?, 2)?;
    /// assert!(best.row(0).eq([(2, 5.0), (0, 2.0)]));
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Scorer::search`].
    #[cfg(not(target_family = "wasm"))]
    pub fn search(&self, rows: Matrix<'_>, k: usize) -> Result<Shortlists> {
        self.scorer(k).search(self, rows)
    }

    /// As `search`, yielding while a device works.
    ///
    /// # Errors
    /// As [`Scorer::search_async`].
    pub async fn search_async(&self, rows: Matrix<'_>, k: usize) -> Result<Shortlists> {
        self.scorer(k).search_async(self, rows).await
    }

    /// The scorer that `search` uses, for the other kinds of search.
    pub fn scorer(&self, k: usize) -> Scorer {
        Scorer::new(if self.metric() == Metric::Distance { Rank::Distance } else { Rank::Value }, k)
    }

    /// How many rows to search at a time, for a caller that shows progress or answers Ctrl-C: enough for
    /// full speed, in about a second and some tens of megabytes.
    pub fn batch_rows(&self, k: usize) -> usize {
        let (atoms, width) = (self.count.max(1), self.width());
        let least = if self.on_device.is_some() { 1024 } else { 96 };
        let in_a_second = ((1 << 35) / (atoms as u64 * width as u64)).clamp(least, 1 << 15);
        let in_memory = ((1 << 24) / width).min((1 << 22) / k.clamp(1, atoms));
        in_memory.clamp(1, in_a_second as usize)
    }
}

/// A search of a [`Dictionary`] with more say than [`Dictionary::search`] gives: by magnitude, within a
/// budget, for rows in a tensor, past a threshold, or into the caller's encoder.
///
/// A score is the dictionary's [`Metric`] in f32, plus the atom's bias. Shortlists come best first,
/// ties go to the lower atom, and a NaN score or a masked atom is never chosen.
///
/// ```
/// use wgfuse::{Dictionary, Engine, Matrix, Scorer};
///
/// let dictionary = Dictionary::new(&Engine::auto()?, Matrix::new(&[3.0, 2.0, -3.0, 2.0], 1)?)?;
/// let rows = Matrix::new(&[1.0, -1.0], 1)?;
/// let best = Scorer::by_value(2).search(&dictionary, rows)?;
/// assert!(best.row(0).eq([(0, 3.0), (1, 2.0)]));
/// assert!(best.row(1).eq([(2, 3.0), (1, -2.0)]));
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Scorer {
    pub(super) rank: Rank,
    pub(super) top: usize,
    pub(super) tile: Option<(usize, usize)>,
    pub(super) budget: Option<u64>,
}

impl Scorer {
    /// Keeps each row's `top` best scores under `rank`. `top` must be at least 1, and may exceed
    /// the number of atoms.
    pub fn new(rank: Rank, top: usize) -> Self {
        Self { rank, top, tile: None, budget: None }
    }

    /// Keeps the `top` scores of largest absolute value.
    pub fn by_magnitude(top: usize) -> Self {
        Self::new(Rank::Magnitude, top)
    }

    /// Keeps the `top` largest scores.
    pub fn by_value(top: usize) -> Self {
        Self::new(Rank::Value, top)
    }

    /// Keeps the `top` nearest atoms, in a dictionary of [`Metric::Distance`].
    pub fn by_distance(top: usize) -> Self {
        Self::new(Rank::Distance, top)
    }

    /// Limits a search's working memory. Tiles shrink to fit. The default is 256 MiB, or 256 bytes for
    /// each place in a shortlist if that is more.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.budget = Some(bytes);
        self
    }

    /// Uses tiles of this many rows and atoms. They shrink to fit the search and the device's
    /// limits, but not the budget; the CPU rounds the atoms up to a multiple of 16. The search is then
    /// [screened](crate::DictionaryBuilder::screen) even if it is too small to gain by that.
    pub fn tile(mut self, rows: usize, atoms: usize) -> Self {
        self.tile = Some((rows, atoms));
        self
    }

    /// What a search of `rows` rows from the host would do, without running it.
    ///
    /// # Errors
    /// [`Error::Setting`], also for a rank that does not go with the metric; [`Error::Shape`] if a
    /// filter has lists for another number of rows; [`Error::Limit`] for rows too wide for the
    /// device.
    pub fn plan(&self, dictionary: &Dictionary, rows: usize) -> Result<SearchPlan> {
        let work = self.workload(dictionary, rows)?;
        let (copy, route) = dictionary.route(&work)?;
        let first = self.plan_on(copy, route.clone(), work);
        let error = match first.as_ref().map(|plan| plan.clone().admit()) {
            Ok(Ok(_)) => return first,
            Ok(Err(error)) => error,
            Err(error) => Error::limit(error.to_string()),
        };
        dictionary
            .reroute(&route, error)
            .map_or(first, |(copy, route)| self.plan_on(copy, route, work))
    }

    /// Searches for each of `rows`.
    ///
    /// # Errors
    /// [`Error::Shape`] if the widths differ; [`Error::Budget`]; [`Error::Stale`] if a tensor under
    /// the dictionary has moved; [`Error::Device`]; and those of [`Self::plan`].
    #[cfg(not(target_family = "wasm"))]
    pub fn search(&self, dictionary: &Dictionary, rows: Matrix<'_>) -> Result<Shortlists> {
        pollster::block_on(self.search_rows(dictionary, rows, Waiting::Block))
    }

    /// As `search`, yielding while a device works. On the CPU it runs to its end when first polled.
    ///
    /// Over a tensor, all rows see what it held at that first poll. They are sent at once for that,
    /// so the device holds a copy of the rows and the results, outside the budget.
    ///
    /// # Errors
    /// As `search`.
    pub async fn search_async(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
    ) -> Result<Shortlists> {
        let waiting = match dictionary.viewed()?.is_empty() || dictionary.engine.device().is_none()
        {
            true => Waiting::Yield,
            false => Waiting::YieldOnceSent,
        };
        self.search_rows(dictionary, rows, waiting).await
    }

    /// Searches for one row.
    ///
    /// # Errors
    /// As [`Self::search`].
    #[cfg(not(target_family = "wasm"))]
    pub fn search_row(&self, dictionary: &Dictionary, row: &[f32]) -> Result<Shortlists> {
        self.search(dictionary, Matrix::new(row, row.len())?)
    }

    /// As `search_row`, yielding while a device works.
    ///
    /// # Errors
    /// As `search`.
    pub async fn search_row_async(
        &self,
        dictionary: &Dictionary,
        row: &[f32],
    ) -> Result<Shortlists> {
        self.search_async(dictionary, Matrix::new(row, row.len())?).await
    }

    /// Searches for rows that are already in the dictionary's engine, on any back end. The tensor has
    /// a row for each first index, or is one row. They are scored where they lie, unless the
    /// dictionary keeps no atoms there, or its filter has long lists for each row: then they are read back first.
    ///
    /// # Errors
    /// As [`Self::search`]; [`Error::Tensor`] if the tensor is another engine's or is not f32.
    #[cfg(not(target_family = "wasm"))]
    pub fn search_tensor(&self, dictionary: &Dictionary, rows: &Tensor) -> Result<Shortlists> {
        pollster::block_on(self.search_in_place(dictionary, rows, Waiting::Block))
    }

    /// As `search_tensor`, yielding while a device works. The rows are those that the tensor holds
    /// when it is first polled.
    ///
    /// # Errors
    /// As `search_tensor`.
    pub async fn search_tensor_async(
        &self,
        dictionary: &Dictionary,
        rows: &Tensor,
    ) -> Result<Shortlists> {
        let on_device = dictionary.engine.device().is_some();
        let waiting = if on_device { Waiting::YieldOnceSent } else { Waiting::Yield };
        self.search_in_place(dictionary, rows, waiting).await
    }

    async fn search_in_place(
        &self,
        dictionary: &Dictionary,
        tensor: &Tensor,
        waiting: Waiting,
    ) -> Result<Shortlists> {
        let rows = dictionary.rows_of(tensor)?;
        let work = self.workload(dictionary, rows.rows())?;
        let (copy, reason) = match dictionary.engine.device() {
            Some(_) => (&dictionary.on_device, Reason::Required),
            None => (&dictionary.on_host, Reason::NoDevice),
        };
        let Some(copy) = copy.as_ref().filter(|_| self.long_lists(dictionary).is_none()) else {
            let values = waiting.finish(tensor.read()).await?;
            let rows = Matrix::new(&values, rows.width())?;
            return self.search_rows(dictionary, rows, waiting).await;
        };
        let route = Route { backend: copy.engine.backend(), reason };
        self.search_on(dictionary, (copy, route), work, Rows::Resident(&rows), waiting).await
    }

    async fn search_on(
        &self,
        dictionary: &Dictionary,
        (copy, route): (&Resident, Route),
        work: Workload,
        rows: Rows<'_>,
        waiting: Waiting,
    ) -> Result<Shortlists> {
        let plan = self.plan_on(copy, route.clone(), work)?.admit()?;
        let places = self.places(dictionary);
        let mut found = Shortlists::new(self.rank, places, work.rows, work.atoms, route)?;
        found.statistics = plan.statistics();
        copy.search(rows, plan.method, &mut found, waiting).await?;
        match dictionary.row_lists() {
            Some(lists) => found.cut(self.top, |row, atom| lists.passes(row, atom)),
            None => Ok(found),
        }
    }

    pub(super) async fn search_rows(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
        waiting: Waiting,
    ) -> Result<Shortlists> {
        match self.long_lists(dictionary) {
            Some(lists) => self.search_each_row((dictionary, lists), rows, waiting).await,
            None => self.route_and_search(dictionary, rows, waiting).await,
        }
    }

    /// The filter's lists for each row, if a few spare places in each shortlist cannot serve them.
    fn long_lists<'a>(&self, dictionary: &'a Dictionary) -> Option<&'a RowLists> {
        dictionary.row_lists().filter(|lists| lists.spare_places(self.top).is_none())
    }

    /// Searches in one pass, so there must be no [long lists](Self::long_lists).
    pub(super) async fn route_and_search(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
        waiting: Waiting,
    ) -> Result<Shortlists> {
        dictionary.require_width("rows", rows.width())?;
        let work = self.workload(dictionary, rows.rows())?;
        let (rows, first) = (Rows::Host(rows), dictionary.route(&work)?);
        match self.search_on(dictionary, first.clone(), work, rows, waiting).await {
            Ok(found) => Ok(found),
            Err(error) => {
                let second = dictionary.reroute(&first.1, error)?;
                self.search_on(dictionary, second, work, rows, waiting).await
            }
        }
    }

    pub(super) fn workload(&self, dictionary: &Dictionary, rows: usize) -> Result<Workload> {
        if self.top == 0 {
            return Err(Error::setting("top", "must be at least 1"));
        }
        if matches!(self.tile, Some((0, _) | (_, 0))) {
            return Err(Error::setting("tile", "must have at least 1 row and 1 atom"));
        }
        match (self.rank == Rank::Distance, dictionary.metric()) {
            (true, Metric::Distance) | (false, Metric::Dot | Metric::Cosine) => {}
            (false, _) => {
                return Err(Error::setting(
                    "rank",
                    "must be distance, which is the dictionary's metric",
                ));
            }
            (true, metric) => {
                return Err(Error::setting(
                    "rank",
                    format!("cannot be distance: the dictionary's metric is {metric}"),
                ));
            }
        }
        dictionary.row_lists().map_or(Ok(()), |lists| lists.require_rows(rows))?;
        dictionary.viewed()?;
        let (atoms, width) = (dictionary.count, dictionary.width());
        Ok(Workload { rows, atoms, width, top: self.places(dictionary).min(atoms) })
    }

    /// The slots that the back end fills in each shortlist. A row's excluded atoms may take some.
    fn places(&self, dictionary: &Dictionary) -> usize {
        let spare = dictionary.row_lists().and_then(|lists| lists.spare_places(self.top));
        self.top.saturating_add(spare.unwrap_or(0))
    }

    pub(super) fn plan_on(
        &self,
        copy: &Resident,
        route: Route,
        work: Workload,
    ) -> Result<SearchPlan> {
        let usual = Request::for_top(work.top).budget;
        let request = Request { tile: self.tile, budget: self.budget.unwrap_or(usual) };
        // Scoring a few atoms plainly, or screening them all.
        let listed = copy.listed.as_ref().filter(|listed| {
            let gain = copy.searcher.screen_gain(&copy.atoms, &work, request);
            listed.scored() as f32 * gain <= work.atoms as f32
        });
        let atoms = listed.unwrap_or(&copy.atoms);
        let work = Workload { atoms: atoms.scored(), ..work };
        let tiling = copy.searcher.tiling(atoms, &work, request)?;
        let method = Method { rank: self.rank, tiling, is_listed: listed.is_some() };
        Ok(SearchPlan { route, work, method, budget: request.budget })
    }
}
