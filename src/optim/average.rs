//! The moving average of the weights.
//!
//! Until a weight's first update its average has not begun, and only shows the weight as it was last
//! seen. That update starts it afresh from the weight, so it does not matter who wrote that, or when.

use super::Optimizer;
use crate::{
    Error, Result, Tensor,
    backend::{Op, Readback},
    tensor::{Average, Mark, Role},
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
    /// For a weight that has had no update, it holds the weight as of this call, or of a later
    /// [`Tensor::write`] or reset. That update will start it again from the weight, unless it has
    /// itself been given a value with [`Tensor::write`].
    ///
    /// # Errors
    /// [`Error::UnknownTensor`]; [`Error::Setting`] if no average is kept; [`Error::Stale`].
    pub fn average(&self, tensor: &str) -> Result<Tensor> {
        if self.settings.average_decay.is_none() {
            return Err(Error::setting("average", "is not kept"));
        }
        self.lease.require_unbroken()?;
        if self.lease.is(Mark::Ended) {
            return Err(Error::Stale("another optimizer has since edited the Params".into()));
        }
        let index = self.model.find(tensor)?;
        if !self.lease.is(Mark::Awaited) {
            self.model.run(self.showing_weights(index).as_slice())?;
        }
        Ok(match &self.averages[index] {
            Some(Average { values, begun }) => Tensor {
                role: Role::Average(begun.clone()),
                ..self.model.handle(index, values, &self.lease)
            },
            None => self.model.handle(index, &self.model.entries[index].weights, &self.lease),
        })
    }

    /// What copies a tensor's weights to those of its averages that have not begun.
    pub(super) fn showing_weights(&self, index: usize) -> Option<Op> {
        let (entry, average) = (&self.model.entries[index], self.averages[index].as_ref()?);
        (!entry.weights.is_away()).then(|| average.showing(&entry.weights, 0..entry.len()))
    }
}
