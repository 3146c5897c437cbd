use super::{Memory, outside::Outside};
use crate::{BufferRange, Tensor, optimizer::active_rows::Choice, plan::step::slot};

/// The memory for one step of a [`Prepared`](super::Prepared): each tensor's, in the order declared.
#[derive(Debug)]
#[must_use]
pub struct Call<'a> {
    pub(super) counts: Counts<'a>,
    /// Each after its tensor and its slot, ascending.
    pub(super) arrays: Vec<(usize, usize, Memory<'a>)>,
    /// For each tensor, its number of moments, or `None` if it is absent.
    pub(super) tensors: Vec<Option<usize>>,
    pub(super) rows: Vec<(usize, Choice<'a>)>,
    pub(super) outside: Outside<'a>,
    /// For the tensors that want LAMB's raw update: that, and its two norms.
    pub(super) raw: Vec<(usize, [Memory<'a>; 2])>,
}

#[derive(Debug)]
pub(super) enum Counts<'a> {
    OnHost(&'a [u64]),
    OnDevice(BufferRange),
}

impl<'a> Call<'a> {
    /// Takes the number of updates that each tensor has had before this one. The caller adds 1 to those
    /// of the tensors that take part, unless the step is [skipped](super::Prepared::report). At a count
    /// of 0, SGD and AdaGrad set the moments of the active rows without reading them.
    pub fn new(counts: &'a [u64]) -> Self {
        Self::counted(Counts::OnHost(counts), counts.len())
    }

    /// As [`Self::new`], with the counts on a device as one `u64` for each tensor, below 2³². The step
    /// advances them itself, so the host need never know whether it was skipped. A `wgpu::Buffer` also
    /// needs `COPY_SRC` and `COPY_DST`.
    pub fn with_counts_in(counts: impl Into<BufferRange>) -> Self {
        Self::counted(Counts::OnDevice(counts.into()), 0)
    }

    fn counted(counts: Counts<'a>, tensors: usize) -> Self {
        let (arrays, tensors) = (Vec::with_capacity(4 * tensors), Vec::with_capacity(tensors));
        let (rows, outside, raw) = Default::default();
        Self { counts, arrays, tensors, rows, outside, raw }
    }

    /// The next tensor. `moments` are those of its rule's [`moments`](crate::Rule::moments), in order.
    pub fn tensor(
        &mut self,
        weights: impl Into<Memory<'a>>,
        gradient: impl Into<Memory<'a>>,
        moments: impl IntoIterator<Item = impl Into<Memory<'a>>>,
    ) -> &mut Self {
        self.push(weights.into(), Some(gradient.into()), &mut moments.into_iter().map(Into::into))
    }

    /// The next tensor, of which only the rows that `mask` marks are
    /// [active](crate::ActiveRows::mask).
    pub fn masked(
        &mut self,
        weights: impl Into<Memory<'a>>,
        (mask, gradient): (&Tensor, impl Into<Memory<'a>>),
        moments: impl IntoIterator<Item = impl Into<Memory<'a>>>,
    ) -> &mut Self {
        self.rows.push((self.tensors.len(), Choice::Mask(mask.clone())));
        self.tensor(weights, gradient, moments)
    }

    /// The next tensor, of which only the rows [with a gradient](crate::ActiveRows::with_gradient)
    /// are active.
    pub fn with_gradient(
        &mut self,
        weights: impl Into<Memory<'a>>,
        gradient: impl Into<Memory<'a>>,
        moments: impl IntoIterator<Item = impl Into<Memory<'a>>>,
    ) -> &mut Self {
        self.rows.push((self.tensors.len(), Choice::WithGradient));
        self.tensor(weights, gradient, moments)
    }

    /// The next tensor, with [some rows and their gradient](crate::ActiveRows::indices) in place of a
    /// whole gradient.
    pub fn indexed(
        &mut self,
        weights: impl Into<Memory<'a>>,
        (rows, gradient): (&'a [u32], &'a [f32]),
        moments: impl IntoIterator<Item = impl Into<Memory<'a>>>,
    ) -> &mut Self {
        self.rows.push((self.tensors.len(), Choice::Indices(rows, gradient)));
        self.push(weights.into(), None, &mut moments.into_iter().map(Into::into))
    }

    /// The last tensor's [moving average](crate::OptimizerBuilder::average), in f32. The caller starts it as a copy
    /// of the weights. A tensor whose raw update is taken leaves it alone.
    pub fn average(&mut self, average: impl Into<Memory<'a>>) -> &mut Self {
        self.arrays.extend(self.last().map(|last| (last, slot::AVERAGE, average.into())));
        self
    }

    /// Unless it is absent.
    fn last(&self) -> Option<usize> {
        self.tensors.len().checked_sub(1).filter(|&last| self.tensors[last].is_some())
    }

    /// Has [`Lamb`](crate::Lamb) move the last tensor's moments but not its weights, and hand over its raw
    /// update `u` and the norms `[‖p‖, ‖u‖]` in f32, such as to form the trust ratio over several machines.
    pub fn raw_update(
        &mut self,
        update: impl Into<Memory<'a>>,
        norms: impl Into<Memory<'a>>,
    ) -> &mut Self {
        self.raw.extend(self.last().map(|last| (last, [update.into(), norms.into()])));
        self
    }

    /// The next tensor has no gradient, and is left alone.
    pub fn absent(&mut self) -> &mut Self {
        self.tensors.push(None);
        self
    }

    fn push(
        &mut self,
        weights: Memory<'a>,
        gradient: Option<Memory<'a>>,
        moments: &mut dyn Iterator<Item = Memory<'a>>,
    ) -> &mut Self {
        let (tensor, mut count) = (self.tensors.len(), 0);
        let moments = moments.inspect(|_| count += 1).map(Some);
        let arrays = [Some(weights), gradient].into_iter().chain(moments).enumerate();
        self.arrays.extend(arrays.filter_map(|(slot, memory)| Some((tensor, slot, memory?))));
        self.tensors.push(Some(count));
        self
    }

    /// The loss scale to divide the gradients by, as one f32, in place of the builder's.
    pub fn scale(&mut self, scale: impl Into<Memory<'a>>) -> &mut Self {
        self.outside.scale = Some(scale.into());
        self
    }

    /// The norm of all the gradients as they are given, before unscaling, as one f32. The step clips
    /// and skips by this, such as a norm over several machines, and measures none.
    pub fn norm(&mut self, norm: impl Into<Memory<'a>>) -> &mut Self {
        self.outside.norm = Some(norm.into());
        self
    }

    /// One f32 that skips the step unless it is 0, such as `GradScaler`'s `found_inf`.
    pub fn skip(&mut self, flag: impl Into<Memory<'a>>) -> &mut Self {
        self.outside.skip = Some(flag.into());
        self
    }
}
