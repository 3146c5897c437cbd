use super::{
    ParamsBuilder, RowSet,
    model::Home,
    reset::{Forget, Reset},
};
use crate::{BufferRange, Tensor};

/// Changes to a model's tensors, which [`Optimizer::edit`](crate::Optimizer::edit) makes together.
/// Each tensor may have one, besides a change of its columns.
///
/// ```
/// use wgfuse::{Adam, Edit, Engine, Optimizer, Params, RowSource};
///
/// let mut params = Params::builder().add("splats", [3, 1]).build(&Engine::auto()?)?;
/// let mut adam = Optimizer::builder(Adam::new(1e-2)).build(&params)?;
/// params.weights("splats")?.write(&[10.0, 11.0, 12.0])?;
///
/// // Prune splat 1, and clone splat 2.
/// let rows = [RowSource::Keep(0), RowSource::Keep(2), RowSource::Copy(2)];
/// adam.edit(&mut params, Edit::new().rebuild("splats", rows))?;
/// assert_eq!(params.weights("splats")?.read().wait()?, [10.0, 12.0, 12.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Edit {
    pub(super) changes: Vec<(String, Change)>,
    pub(super) columns: Vec<(String, Sources)>,
    /// New tensors, with their groups.
    pub(super) additions: Vec<(String, ParamsBuilder)>,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    Remove,
    Reset(Reset),
    /// With the new buffers of a tensor that is in the caller's.
    Rebuild(Sources, Option<Home>),
}

#[derive(Clone, Debug)]
pub(super) enum Sources {
    Listed(Vec<RowSource>),
    InMemory(Tensor),
}

impl Sources {
    /// The bit of a source's word that makes it a [`RowSource::Copy`].
    pub const COPY: u32 = 1 << 31;

    pub fn listed(rows: impl IntoIterator<Item = impl Into<RowSource>>) -> Self {
        Self::Listed(rows.into_iter().map(Into::into).collect())
    }
}

/// Where a row or a column of a rebuilt tensor comes from. A bare index converts into [`Self::Keep`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowSource {
    /// This old row, with its gradient, moments and average.
    Keep(usize),
    /// This old row's weights, with fresh state. It shares the tensor's step count, so under Adam its
    /// first updates are several times the learning rate.
    Copy(usize),
    /// Zeros, with fresh state.
    Zero,
}

impl From<usize> for RowSource {
    fn from(row: usize) -> Self {
        Self::Keep(row)
    }
}

impl Edit {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the tensors that `tensors` declares to `group`, after all the others. They take the
    /// model's alignment and pages.
    pub fn add(mut self, group: &str, tensors: ParamsBuilder) -> Self {
        self.additions.push((group.into(), tensors));
        self
    }

    /// Removes a tensor and its state.
    pub fn remove(self, tensor: &str) -> Self {
        self.change(tensor, Change::Remove)
    }

    /// Makes a tensor's moments, step count and average fresh, in place. Its weights stay.
    pub fn reset(self, tensor: &str) -> Self {
        self.change(tensor, Change::Reset(Reset { rows: (..).into(), forget: Forget::All }))
    }

    /// Makes the moments and the average of some rows fresh, in place. The step count stays.
    pub fn reset_rows(self, tensor: &str, rows: impl Into<RowSet>) -> Self {
        let forget = Forget::MomentsAndAverage;
        self.change(tensor, Change::Reset(Reset { rows: rows.into(), forget }))
    }

    /// As [`Self::reset_rows`], but the average stays too. For all rows, pass `..`.
    pub fn reset_moments(self, tensor: &str, rows: impl Into<RowSet>) -> Self {
        self.change(tensor, Change::Reset(Reset { rows: rows.into(), forget: Forget::Moments }))
    }

    /// Gives a tensor one row, along its first dimension, for each of `rows`. It keeps its step
    /// count. If it lives in slices, only its state moves: the caller rearranges those.
    pub fn rebuild(
        self,
        tensor: &str,
        rows: impl IntoIterator<Item = impl Into<RowSource>>,
    ) -> Self {
        self.change(tensor, Change::Rebuild(Sources::listed(rows), None))
    }

    /// As [`Self::rebuild`], with sources that a shader wrote, and that are read where they lie. There
    /// is one `u32` for each new row: `i` for [`Keep(i)`](RowSource::Keep), `i | 0x80000000` for
    /// [`Copy(i)`](RowSource::Copy), and any that names no old row, such as `0xffffffff`, for
    /// [`Zero`](RowSource::Zero). An old row may be named many times.
    ///
    /// So the length of `sources` is the new number of rows. Any f32 [`Tensor`] serves to hold the
    /// words, and its handle may be dropped once the edit is made or recorded.
    pub fn rebuild_from(self, tensor: &str, sources: &Tensor) -> Self {
        self.change(tensor, Change::Rebuild(Sources::InMemory(sources.clone()), None))
    }

    /// As [`Self::rebuild`], for a tensor in the caller's buffers. Only its state moves: the caller
    /// puts the rearranged weights in the ranges given here.
    pub fn rebuild_buffers(
        self,
        tensor: &str,
        rows: impl IntoIterator<Item = impl Into<RowSource>>,
        weights: impl Into<BufferRange>,
        gradient: impl Into<BufferRange>,
    ) -> Self {
        self.change(
            tensor,
            Change::Rebuild(Sources::listed(rows), Some(Home::buffers(weights, gradient))),
        )
    }

    /// As [`Self::rebuild_buffers`], with sources as for [`Self::rebuild_from`].
    pub fn rebuild_buffers_from(
        self,
        tensor: &str,
        sources: &Tensor,
        weights: impl Into<BufferRange>,
        gradient: impl Into<BufferRange>,
    ) -> Self {
        let sources = Sources::InMemory(sources.clone());
        self.change(tensor, Change::Rebuild(sources, Some(Home::buffers(weights, gradient))))
    }

    /// Gives a tensor one column, along its second dimension, for each of `columns`, as
    /// [`Self::rebuild`] gives it rows. The same edit may rebuild those too, and must if the tensor is in
    /// the caller's buffers. A weight then keeps its state only if its row and its column both do.
    ///
    /// ```
    /// use wgfuse::{Adam, Edit, Engine, Optimizer, Params, RowSource::{Copy, Keep, Zero}};
    ///
    /// let mut params = Params::builder().add("in", [2, 8]).add("out", [3, 2]).build(&Engine::auto()?)?;
    /// let mut adam = Optimizer::builder(Adam::new(1e-2)).build(&params)?;
    ///
    /// // A third hidden unit, which has no effect until it is trained.
    /// let wider = Edit::new().rebuild("in", [Keep(0), Keep(1), Copy(1)]);
    /// adam.edit(&mut params, wider.rebuild_columns("out", [Keep(0), Keep(1), Zero]))?;
    /// assert_eq!(params.weights("out")?.shape(), [3, 3]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    pub fn rebuild_columns(
        mut self,
        tensor: &str,
        columns: impl IntoIterator<Item = impl Into<RowSource>>,
    ) -> Self {
        self.columns.push((tensor.into(), Sources::listed(columns)));
        self
    }

    /// As [`Self::rebuild_columns`], with sources as for [`Self::rebuild_from`].
    pub fn rebuild_columns_from(mut self, tensor: &str, sources: &Tensor) -> Self {
        self.columns.push((tensor.into(), Sources::InMemory(sources.clone())));
        self
    }

    fn change(mut self, tensor: &str, change: Change) -> Self {
        self.changes.push((tensor.into(), change));
        self
    }
}
