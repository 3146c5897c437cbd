//! Half-precision copies of the weights, for the caller's forward pass.

use super::Optimizer;
use crate::{
    Error, Result, Tensor,
    backend::{Convert, Op},
    step::slot,
};

impl Optimizer {
    /// The copy of a tensor's weights that its group's
    /// [`half_copy`](crate::OptimizerBuilder::half_copy) asked for. It goes stale only when the weights do.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`], or [`Error::Tensor`] if it has none.
    pub fn half_copy(&self, tensor: &str) -> Result<Tensor> {
        let index = self.model.find(tensor)?;
        match &self.states[index].arrays[slot::COPY] {
            Some(copy) => Ok(self.model.handle(index, copy, &self.model.lease)),
            None => Err(Error::tensor(tensor, "is in a group that keeps no half copy")),
        }
    }

    /// Brings the half copies up to date after the caller has itself written to the weights. Steps,
    /// edits and loads need no help.
    ///
    /// # Errors
    /// [`Error::Device`].
    pub fn refresh_half_copies(&self) -> Result<()> {
        self.model.run(&Vec::from_iter(self.half_copying()))
    }

    pub(super) fn half_copying(&self) -> impl Iterator<Item = Op> {
        self.model.entries.iter().zip(&self.states).filter_map(|(entry, state)| {
            let copy = state.arrays[slot::COPY].as_ref()?;
            Some(Op::Convert(Convert::new(&entry.weights, copy, entry.len())))
        })
    }
}
