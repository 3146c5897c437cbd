//! Binding all of a model's tensors at once.

use std::sync::Arc;

use super::{
    Params,
    model::{Entry, Model},
};
use crate::{
    Error, Piece, Result,
    backend::{Array, View},
};

/// A model's weights as one binding, and its gradients as another. Get it again after an edit that
/// moves tensors.
///
/// ```
/// use wgfuse::{Engine, Params, wgpu};
///
/// let engine = Engine::auto()?;
/// let params = Params::builder().add("grid", [1000, 2]).add("layer", [64, 2]).build(&engine)?;
/// if engine.wgpu().is_some() {
///     let whole = params.whole()?;
///     let weights = whole.weights()?;
///     let entry = wgpu::BindGroupEntry { binding: 0, resource: weights.binding() };
///     let header = format!("const LAYER = {}u;", whole.offsets("layer")?.weights);
/// }
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Whole {
    model: Arc<Model>,
    /// The weights', then the gradients'.
    spans: [View; 2],
}

/// Where a tensor starts in each of a [`Whole`]'s bindings, as an index of an array of 32-bit numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offsets {
    /// In the weights.
    pub weights: u32,
    /// In the gradients.
    pub gradient: u32,
}

impl Params {
    /// All the tensors in two bindings, since a shader may have as few as eight.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless the engine is wgpu's; [`Error::Shape`] if the model is empty;
    /// [`Error::Limit`] unless the weights lie in one buffer and fit a binding, and the gradients do
    /// too, apart from them. In wgfuse's own arenas they do if they are small enough.
    pub fn whole(&self) -> Result<Whole> {
        self.engine().require_wgpu("binding a model")?;
        let weights = span(&self.model, "weights", |entry| &entry.weights)?;
        let gradients = span(&self.model, "gradients", |entry| &entry.gradient)?;
        if crate::backend::find_overlap([((), &weights, true), ((), &gradients, true)]).is_some() {
            let problem = "the weights and the gradients are too close together for a binding each";
            return Err(Error::limit(problem.into()));
        }
        Ok(Whole { model: self.model.clone(), spans: [weights, gradients] })
    }
}

/// The least bindable view that holds one array of every tensor.
fn span(model: &Model, role: &str, array: fn(&Entry) -> &Array) -> Result<View> {
    let views = || model.entries.iter().flat_map(|entry| array(entry).views());
    let first = views().min_by_key(|view| view.offset);
    let first = first.ok_or_else(|| Error::Shape("the model has no weights to bind".into()))?;
    let limits = model.engine.as_backend().limits();
    let offset = first.offset - first.offset % limits.alignment;
    let len = views().map(|view| view.range().end).fold(offset, usize::max) - offset;
    if len > limits.binding || views().any(|view| view.buffer != first.buffer) {
        let bytes = 4 * limits.binding as u64;
        return Err(Error::limit(format!(
            "the {role} are not within {bytes} bytes of one buffer, so bind them by tensor"
        )));
    }
    Ok(View { buffer: first.buffer.clone(), offset, len })
}

impl Whole {
    /// All the weights, with any padding between them.
    ///
    /// # Errors
    /// [`Error::Stale`] if the tensors have since moved.
    pub fn weights(&self) -> Result<Piece> {
        self.current().map(|[weights, _]| Piece::new(0..weights.len, weights))
    }

    /// All the gradients. If some are [fixed-point](crate::Precision::I32), declare it as an
    /// `array<atomic<i32>>`, and store the bits of any that are f32.
    ///
    /// # Errors
    /// As [`Self::weights`].
    pub fn gradients(&self) -> Result<Piece> {
        self.current().map(|[_, gradients]| Piece::new(0..gradients.len, gradients))
    }

    fn current(&self) -> Result<&[View; 2]> {
        match self.model.lease.has_ended() {
            true => Err(Error::Stale("the model has been edited since it was bound".into())),
            false => Ok(&self.spans),
        }
    }

    /// Where a tensor starts. An empty one does at 0.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`]; [`Error::Stale`] if the tensors have since moved.
    pub fn offsets(&self, tensor: &str) -> Result<Offsets> {
        let Entry { weights, gradient, .. } = &self.model.entries[self.model.find(tensor)?];
        let start = |array: &Array, span: &View| {
            array.views().first().map_or(0, |view| (view.offset - span.offset) as u32)
        };
        let [all_weights, all_gradients] = self.current()?;
        Ok(Offsets {
            weights: start(weights, all_weights),
            gradient: start(gradient, all_gradients),
        })
    }
}

impl std::fmt::Debug for Whole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Whole").field("spans", &self.spans).finish_non_exhaustive()
    }
}
