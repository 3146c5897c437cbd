//! Reading and writing an optimizer's state, without stalling it.

use super::Optimizer;
use crate::{
    Error, Matrix, Result,
    backend::{Array, Readback},
    numbers::Packing,
    shader::Shared,
    step::{GuardState, slot},
    tensor::Tensor,
};

/// What the guard has seen, as of the last step that had been submitted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The norm of that step's gradients, unscaled but not clipped. It is measured only if the
    /// optimizer clips or skips.
    pub gradient_norm: Option<f32>,
    /// Whether that step was skipped.
    pub last_skipped: bool,
    /// The scale that the next step will divide out.
    pub loss_scale: f32,
    /// Steps applied so far.
    pub applied: u64,
    /// Steps skipped so far.
    pub skipped: u64,
}

impl Report {
    pub(crate) fn from_words(words: &[u32]) -> Self {
        let state = GuardState::from_words(words);
        Self {
            gradient_norm: (state.measured != 0).then_some(state.norm),
            last_skipped: state.skip != 0,
            loss_scale: state.scale,
            applied: state.applied.into(),
            skipped: state.skipped.into(),
        }
    }
}

impl Optimizer {
    /// Fetches the guard's report.
    pub fn report(&self) -> Readback<Report> {
        self.fetch(&self.guard.clone().into()).map(|words| Ok(Report::from_words(&words)))
    }

    /// The current loss scale, as a scalar for the caller's backward pass to read: in a shader,
    /// `var<storage, read> scale: f32`. It never goes stale.
    pub fn loss_scale(&self) -> Tensor {
        Tensor::over(&self.model.engine, "loss scale", Vec::new(), self.guard.slice(0..1).into())
    }

    /// Fetches the number of updates that a tensor has had, or [`Error::UnknownTensor`].
    pub fn read_step_count(&self, tensor: &str) -> Readback<u64> {
        Readback::start(|| {
            self.lease.require_filled()?;
            let index = self.model.find(tensor)?;
            let group = self.settings.groups[self.states[index].group].clone();
            let words = self.fetch(&self.counts.slice(2 * index..2 * index + 2).into());
            Ok(self
                .lease
                .checked(words)
                .map(move |words| Ok(group.count([words[0], words[1]]).into())))
        })
    }

    /// Fetches one of a tensor's moments, by its name in [`Rule::moments`](crate::Rule::moments).
    /// It fails with [`Error::UnknownTensor`], or [`Error::Tensor`] if there is no such moment.
    pub fn read_moment(&self, tensor: &str, moment: &str) -> Readback<Vec<f32>> {
        Readback::start(|| {
            let (array, len) = self.moment(tensor, moment)?;
            Ok(self.lease.checked(array.read(self.model.engine.as_backend(), len)?))
        })
    }

    /// Sets the number of updates that a tensor has had, on which bias correction and AdaGrad's
    /// `lr_decay` depend. It takes its place in the queue at once, so submit recorded steps first.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`]; [`Error::Tensor`] if the count is above `u32::MAX`, or if the tensor
    /// has always been frozen and so has no state.
    pub fn write_step_count(&mut self, tensor: &str, count: u64) -> Result<()> {
        self.lease.require_filled()?;
        let index = self.model.find(tensor)?;
        let state = &self.states[index];
        if !state.allocated {
            return Err(Error::tensor(tensor, "has always been frozen, so it has no state"));
        }
        let count = u32::try_from(count).map_err(|_| {
            Error::tensor(tensor, format!("can count up to {} updates, not {count}", u32::MAX))
        })?;
        let words = [count, self.settings.groups[state.group].epoch];
        self.model.engine.as_backend().write(&self.counts.slice(2 * index..2 * index + 2), &words)
    }

    /// Replaces one of a tensor's moments, rounding to the nearest if the state is compact. It takes
    /// its place in the queue at once, so submit recorded steps first.
    ///
    /// Write the [step count](Self::write_step_count) too. At a count of 0 the next update is the
    /// tensor's first, in which SGD and AdaGrad start their moment afresh. PyTorch keeps no count
    /// for SGD: write 1.
    ///
    /// ```
    /// use wgfuse::{Engine, Optimizer, Params, Sgd};
    ///
    /// let mut params = Params::builder().add("w", [2]).build(&Engine::auto()?)?;
    /// let mut sgd = Optimizer::builder(Sgd::new(1.0).momentum(0.5)).build(&params)?;
    /// sgd.write_moment("w", "momentum_buffer", &[2.0, -4.0])?;
    /// sgd.write_step_count("w", 1)?;
    /// sgd.step(&mut params)?;
    /// assert_eq!(params.weights("w")?.read().wait()?, [-1.0, 2.0]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::read_moment`]; and [`Error::Tensor`] if the length is wrong, or a value is negative
    /// where 8-bit state keeps no sign.
    pub fn write_moment(&mut self, tensor: &str, moment: &str, values: &[f32]) -> Result<()> {
        let (array, len) = self.moment(tensor, moment)?;
        if values.len() != len {
            return Err(Error::tensor(tensor, format!("has {len} elements, not {}", values.len())));
        }
        if array.packing == Packing::UnsignedBytes && values.iter().any(|&value| value < 0.0) {
            return Err(Error::tensor(tensor, format!("cannot have a negative {moment}")));
        }
        array.write(self.model.engine.as_backend(), &Matrix::new(values, 1)?.packed(array.packing))
    }

    /// A moment's memory, and the number of its elements.
    fn moment(&self, tensor: &str, moment: &str) -> Result<(&Array, usize)> {
        self.lease.require_filled()?;
        let index = self.model.find(tensor)?;
        let state = &self.states[index];
        let names = self.settings.groups[state.group].settings.moments();
        match names.iter().zip(&state.arrays[slot::MOMENTS]).find(|(name, _)| **name == moment) {
            Some((_, Some(array))) => Ok((array, self.model.entries[index].len())),
            Some(_) => Err(Error::tensor(
                tensor,
                format!("has no moment named {moment:?}, since it has always been frozen"),
            )),
            None => Err(Error::tensor(tensor, format!("has no moment named {moment:?}"))),
        }
    }

    fn fetch(&self, array: &Array) -> Readback<Vec<u32>> {
        Readback::start(|| self.model.engine.as_backend().read(array.views()))
    }
}
