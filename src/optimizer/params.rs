use std::{fmt, sync::Arc};

use super::model::{Declaration, Home, Model};
use crate::{
    Engine, Error, Precision, Result,
    backend::{
        Placement,
        host::{Loan, Words, lend},
    },
    memory::Alignment,
    tensor::{BufferRange, Role, Tensor},
};

/// A model's named tensors, each with a gradient of the same shape.
///
/// A tensor lives in wgfuse's arenas, in the caller's `wgpu::Buffer`s or in the caller's slices.
/// One model may mix them.
///
/// ```
/// let engine = wgfuse::Engine::cpu();
/// let params = wgfuse::Params::builder().add("w", [2, 3]).add("b", [3]).build(&engine)?;
/// params.weights("b")?.write(&[1.0, 2.0, 3.0])?;
/// assert_eq!(params.gradient("b")?.read().wait()?, [0.0; 3]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Params {
    pub(super) model: Arc<Model>,
}

impl Params {
    /// Starts declaring tensors.
    pub fn builder() -> ParamsBuilder {
        ParamsBuilder::default()
    }

    /// The engine whose memory this is.
    pub fn engine(&self) -> &Engine {
        &self.model.engine
    }

    /// Each tensor's name and shape, in the order declared.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (&str, &[usize])> {
        self.model.entries.iter().map(|entry| (&*entry.name, &*entry.shape))
    }

    /// A tensor's weights.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`].
    pub fn weights(&self, name: &str) -> Result<Tensor> {
        self.model.find(name).map(|index| self.weights_at(index))
    }

    fn weights_at(&self, index: usize) -> Tensor {
        let (model, role) = (&self.model, Role::Weights(self.model.followers.clone(), index));
        Tensor { role, ..model.handle(index, &model.entries[index].weights, &model.lease) }
    }

    /// A tensor's gradient.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`].
    pub fn gradient(&self, name: &str) -> Result<Tensor> {
        self.model.find(name).map(|index| self.gradient_at(index))
    }

    fn gradient_at(&self, index: usize) -> Tensor {
        self.model.handle(index, &self.model.entries[index].gradient, &self.model.lease)
    }

    /// Each tensor's weights and gradient.
    pub(crate) fn handles(&self) -> impl Iterator<Item = [Tensor; 2]> {
        (0..self.model.entries.len()).map(|index| [self.weights_at(index), self.gradient_at(index)])
    }

    /// Runs `body` with the caller's slices in place, copying nothing. `slices` holds the weights
    /// and the gradient of each tensor from [`ParamsBuilder::add_slices`], in the order declared.
    ///
    /// ```
    /// use wgfuse::{Engine, Optimizer, Params, Sgd};
    ///
    /// let mut params = Params::builder().add_slices("w", [2]).build(&Engine::cpu())?;
    /// let mut sgd = Optimizer::builder(Sgd::new(0.5)).build(&params)?;
    /// let (mut w, mut gradient) = (vec![1.0, 1.0], vec![1.0, -1.0]);
    /// params.lend([(&mut w[..], &mut gradient[..])], |params| sgd.step(params))?;
    /// assert_eq!(w, [0.5, 1.5]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Shape`] or [`Error::Tensor`] if the number of slices or a length is wrong; else
    /// whatever `body` returns.
    pub fn lend<'a, T>(
        &mut self,
        slices: impl IntoIterator<Item = (&'a mut [f32], &'a mut [f32])>,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let slices: Vec<_> = slices.into_iter().collect();
        let entries = self.model.entries.iter().filter(|entry| matches!(entry.home, Home::Slices));
        let (given, declared) = (slices.len(), entries.clone().count());
        if given != declared {
            return Err(Error::Shape(format!(
                "{declared} tensors live in slices, but {given} were lent"
            )));
        }
        let mut loans = Vec::with_capacity(2 * given);
        for (entry, (weights, gradient)) in entries.zip(slices) {
            for (role, array, slice) in
                [("weights", &entry.weights, weights), ("gradient", &entry.gradient, gradient)]
            {
                if slice.len() != array.len() {
                    let problem = format!(
                        "has {} elements, but its {role} slice {}",
                        array.len(),
                        slice.len()
                    );
                    return Err(Error::tensor(&entry.name, problem));
                }
                if let [view] = array.views() {
                    let words = Words::Unique(bytemuck::cast_slice_mut(slice));
                    loans.push(Loan { buffer: view.buffer.host().clone(), words });
                }
            }
        }
        lend(loans, || body(self))
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tensors()).finish()
    }
}

/// Declares the tensors of [`Params`]. A shape may be empty, for a scalar, or hold zeros.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ParamsBuilder {
    pub(super) declarations: Vec<Declaration>,
    pub(super) placement: Placement,
    weights: Precision,
    gradient: Precision,
}

impl ParamsBuilder {
    /// A tensor in wgfuse's own arenas. Its weights and gradient start at 0.
    pub fn add(self, name: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.declare(name.into(), shape.into(), Home::Arena)
    }

    /// A tensor in the caller's buffers, which must be of the engine's own device. The ranges may be in the same
    /// buffer, as may other tensors', but no two may overlap.
    pub fn add_buffers(
        self,
        name: impl Into<String>,
        shape: impl Into<Vec<usize>>,
        weights: impl Into<BufferRange>,
        gradient: impl Into<BufferRange>,
    ) -> Self {
        self.declare(name.into(), shape.into(), Home::buffers(weights, gradient))
    }

    /// A tensor in the caller's slices, for the host's back ends. See [`Params::lend`].
    pub fn add_slices(self, name: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.declare(name.into(), shape.into(), Home::Slices)
    }

    fn declare(mut self, name: String, shape: Vec<usize>, home: Home) -> Self {
        let Self { weights, gradient, .. } = self;
        self.declarations.push(Declaration { name, shape, home, weights, gradient });
        self
    }

    /// Stores the gradients of the tensors that are declared after this in f16, bf16 or
    /// [`i32`](Precision::I32), or again in f32. Steps read them as they are. A range of the caller's
    /// for one is whole words, so an odd number of halves has 2 bytes of padding. Slices are always f32.
    pub fn gradient_precision(self, precision: Precision) -> Self {
        Self { gradient: precision, ..self }
    }

    /// Stores the weights of the tensors that are declared after this in bf16, or again in f32. A step
    /// computes in f32 and rounds at random, with no bias and repeatably, so that updates too small
    /// to show still add up. Ranges and slices are as for [gradients](Self::gradient_precision).
    pub fn weight_precision(self, precision: Precision) -> Self {
        Self { weights: precision, ..self }
    }

    /// Aligns each tensor in every arena, the optimizer's too.
    pub fn alignment(mut self, alignment: Alignment) -> Self {
        self.placement.alignment = alignment;
        self
    }

    /// Asks Linux for transparent huge pages for every arena, on the host's back ends.
    /// [`Params::layout`] tells how many it gave.
    pub fn huge_pages(mut self, huge_pages: bool) -> Self {
        self.placement.huge_pages = huge_pages;
        self
    }

    /// Allocates the arenas.
    ///
    /// # Errors
    /// [`Error::Tensor`] for a repeated name, an absurd shape, or a buffer range that overlaps
    /// another, has the wrong length or lacks a usage; [`Error::Unsupported`] for memory that this
    /// back end cannot use; [`Error::OutOfMemory`].
    pub fn build(self, engine: &Engine) -> Result<Params> {
        Ok(Params { model: Arc::new(Model::new(engine, self.placement, self.declarations)?) })
    }
}
