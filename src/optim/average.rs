//! The moving average of the weights.
//!
//! Until a weight's first update its average has not begun, and only shows the weight as it was last
//! seen. That update starts it afresh from the weight, so it does not matter who wrote that, or when.

use super::{Optimizer, model::Home};
use crate::{
    Error, Result, Tensor,
    backend::{Convert, Copies, Op, Readback},
    step::slot,
    tensor::Mark,
};

impl Optimizer {
    /// Fetches the average of a tensor's weights. A weight that has had no update is its own.
    /// It fails as [`Self::average`] and [`Tensor::read`] do.
    pub fn read_average(&self, tensor: &str) -> Readback<Vec<f32>> {
        Readback::start(|| {
            let average = self.average(tensor)?;
            match self.model.entries[self.model.find(tensor)?].weights.is_away() {
                true => Err(crate::backend::host::away()),
                false => Ok(average.read()),
            }
        })
    }

    /// The average of a tensor's weights where it lies, to bind or to search. For a tensor that has
    /// always been frozen, it is the weights.
    ///
    /// For a weight that has had no update, it holds the weight as of this call, or of a later edit of
    /// the tensor. That update will start it again from the weight, unless [`Tensor::write`] has given
    /// it a value.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`]; [`Error::Setting`] if no average is kept; [`Error::Stale`].
    pub fn average(&self, tensor: &str) -> Result<Tensor> {
        if self.settings.average_decay.is_none() {
            return Err(Error::setting("average", "is not kept"));
        }
        if self.lease.is(Mark::Ended) {
            self.lease.require_filled()?;
            return Err(Error::Stale("another optimizer has since edited the Params".into()));
        }
        let index = self.model.find(tensor)?;
        if !self.lease.is(Mark::Awaited) {
            self.model.run(self.showing_weights(index).as_slice())?;
        }
        let [average, begun] =
            [slot::AVERAGE, slot::BEGUN].map(|slot| self.states[index].arrays[slot].as_ref());
        let array = average.unwrap_or(&self.model.entries[index].weights);
        Ok(Tensor { begun: begun.cloned(), ..self.model.handle(index, array, &self.lease) })
    }

    /// What copies a tensor's weights to those of its averages that have not begun.
    pub(super) fn showing_weights<'a>(&self, index: usize) -> Option<Op<'a>> {
        let (entry, arrays) = (&self.model.entries[index], &self.states[index].arrays);
        let average = arrays[slot::AVERAGE].as_ref().filter(|_| !entry.weights.is_away())?;
        let keep = arrays[slot::BEGUN].clone();
        Some(Op::Convert(Convert { keep, ..Convert::new(&entry.weights, average, entry.len()) }))
    }

    /// The same, for tensors none of whose averages has begun. Most of them go in a few copies.
    pub(super) fn showing_all_weights<'a>(
        &self,
        tensors: impl Iterator<Item = usize>,
    ) -> Vec<Op<'a>> {
        let mut copies = Copies::new(self.model.engine.as_backend(), self.model.placement);
        let mut ops = Vec::new();
        for (index, entry) in tensors.map(|index| (index, &self.model.entries[index])) {
            match (&self.states[index].arrays[slot::AVERAGE], &entry.home) {
                (Some(average), Home::Arena) if !entry.weights.packing.is_packed() => {
                    copies.add(&entry.weights, average);
                }
                _ => ops.extend(self.showing_weights(index)),
            }
        }
        ops.extend(copies.into_ops());
        ops
    }
}
