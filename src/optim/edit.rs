use super::{ParamsBuilder, model::Home};
use crate::tensor::BufferRange;

/// Changes to a model's tensors, which [`Optimizer::edit`](crate::Optimizer::edit) makes together.
/// Each tensor may have one.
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
    /// New tensors, with their groups.
    pub(super) additions: Vec<(String, ParamsBuilder)>,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    Remove,
    Reset,
    /// With the new buffers of a tensor that is in the caller's.
    Rebuild(Vec<RowSource>, Option<Home>),
}

/// Where a row of a rebuilt tensor comes from. A bare index converts into [`Self::Keep`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowSource {
    /// This old row, with its gradient, moments and average.
    Keep(usize),
    /// This old row's weights, with fresh state.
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

    /// Makes a tensor's moments, step count and average fresh. Its weights stay.
    pub fn reset(self, tensor: &str) -> Self {
        self.change(tensor, Change::Reset)
    }

    /// Gives a tensor one row, along its first dimension, for each of `rows`. It keeps its step
    /// count. If it lives in slices, only its state moves: the caller rearranges those.
    pub fn rebuild(
        self,
        tensor: &str,
        rows: impl IntoIterator<Item = impl Into<RowSource>>,
    ) -> Self {
        self.change(tensor, Change::Rebuild(rows.into_iter().map(Into::into).collect(), None))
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
        let rows = rows.into_iter().map(Into::into).collect();
        self.change(tensor, Change::Rebuild(rows, Some(Home::buffers(weights, gradient))))
    }

    fn change(mut self, tensor: &str, change: Change) -> Self {
        self.changes.push((tensor.into(), change));
        self
    }
}
