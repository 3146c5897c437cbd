//! Reading and writing an optimizer's state, without stalling it.
//!
//! Until a weight's first update its average has not begun, and only shows the weight as it was last
//! seen. That update starts it afresh from the weight, so it does not matter who wrote that, or when.

use super::{Layout, Optimizer, Report};
use crate::{
    Error, Matrix, Result,
    backend::{Array, Convert, Op, Readback},
    numbers::Packing,
    plan::step::slot,
    tensor::{Average, Role, Tensor},
};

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
            let index = self.model.find(tensor)?;
            let group = self.settings.groups[self.states[index].group].clone();
            let words = self.fetch(&self.counts.slice(2 * index..2 * index + 2).into());
            Ok(words.map(move |words| Ok(group.count([words[0], words[1]]).into())))
        })
    }

    /// Fetches one of a tensor's moments, by its name in [`Rule::moments`](crate::Rule::moments).
    /// It fails with [`Error::UnknownTensor`], or [`Error::Tensor`] if there is no such moment.
    pub fn read_moment(&self, tensor: &str, moment: &str) -> Readback<Vec<f32>> {
        Readback::start(|| {
            let (array, len) = self.moment(tensor, moment)?;
            array.read(self.model.engine.as_backend(), len)
        })
    }

    /// Sets the number of updates that a tensor has had, on which bias correction and AdaGrad's
    /// `lr_decay` depend. It takes its place in the queue at once, so submit recorded steps first.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`]; [`Error::Tensor`] if the count is above `u32::MAX`, or if the tensor
    /// has always been frozen and so has no state.
    pub fn write_step_count(&mut self, tensor: &str, count: u64) -> Result<()> {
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
        if self.lease.has_ended() {
            return Err(Error::Stale("another optimizer has since edited the Params".into()));
        }
        let index = self.model.find(tensor)?;
        self.model.run(self.showing_weights(index).as_slice())?;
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

    /// The arenas of the model, and of this optimizer's state. The one bit for each weight that says
    /// whether its average has begun is not counted.
    pub fn layout(&self) -> Layout {
        Layout::with_state(&self.model, &self.settings, &self.states)
    }
}
