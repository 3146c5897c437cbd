use std::{fmt, sync::Arc};

use super::{
    Params,
    model::Model,
    state::{self, TensorState},
};
use crate::{
    Error, Result,
    backend::{Stepper, Target, View},
    sort::sorted_by,
    step::{GroupIndex, Settings},
    tensor::Lease,
};

/// Updates all the tensors of one [`Params`] in a fused step, and keeps their moments.
///
/// A step never waits for the device and reads nothing back. Step counts, the loss scale and the
/// decision to skip all live in the back end's memory.
///
/// ```
/// use wgfuse::{AdamW, Engine, Optimizer, Params};
///
/// let mut params = Params::builder().add("w", [4, 4]).add("b", [4]).build(&Engine::auto()?)?;
/// let mut adamw = Optimizer::builder(AdamW::new(1e-3))
///     .group("no_decay", ["b"], AdamW::new(1e-3).weight_decay(0.0))
///     .clip_norm(1.0)
///     .build(&params)?;
///
/// params.gradient("b")?.write(&[3.0, 4.0, 0.0, 0.0])?;
/// adamw.step(&mut params)?;
/// let norm = adamw.report().wait()?.gradient_norm.unwrap();
/// assert!((norm - 5.0).abs() < 1e-5);
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Optimizer {
    pub(super) model: Arc<Model>,
    pub(crate) settings: Settings,
    pub(super) groups: GroupIndex,
    pub(super) states: Vec<TensorState>,
    /// Never replaced, since callers bind the loss scale in it.
    pub(crate) guard: View,
    pub(super) counts: View,
    /// For handles to the averages.
    pub(super) lease: Lease,
    stepper: Box<dyn Stepper>,
}

impl Optimizer {
    /// Allocates whatever state is missing, and plans the steps. Every change of structure builds
    /// a whole new optimizer this way before it drops the old, so a failure changes nothing.
    pub(super) fn assemble(
        model: Arc<Model>,
        settings: Settings,
        mut states: Vec<TensorState>,
        [guard, counts]: [View; 2],
    ) -> Result<Self> {
        settings.validate()?;
        state::allocate(&model, &settings, &mut states)?;
        let stepper = state::stepper(&model, &settings, &states, [&guard, &counts])?;
        let (groups, lease) = (GroupIndex::of(&settings), Lease::default());
        Ok(Self { model, settings, groups, states, guard, counts, lease, stepper })
    }

    /// Takes one step, on every tensor that is not frozen.
    ///
    /// # Errors
    /// [`Error::Stale`] if `params` is not this optimizer's model, or has slices that are not lent;
    /// [`Error::Device`].
    pub fn step(&mut self, params: &mut Params) -> Result<()> {
        self.run(params, Vec::new(), None)
    }

    /// Takes one step in which some tensors have no gradient. They are left wholly alone: their
    /// weights, moments, counts, averages and gradient memory.
    ///
    /// # Errors
    /// As [`Self::step`], and [`Error::UnknownTensor`].
    pub fn step_except(
        &mut self,
        params: &mut Params,
        excluded: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        self.run(params, self.model.find_all(excluded)?, None)
    }

    /// Records one step, with the settings as they are now, into an encoder of the engine's device.
    /// Many may go into one encoder, and an encoder that is dropped changes nothing.
    ///
    /// On Metal, submit at least every 1,000 steps: each takes 3 of the 4,096 command buffers that
    /// wgpu allows to be unsubmitted, and past those the device is lost.
    ///
    /// ```
    /// use wgfuse::{Engine, Optimizer, Params, Sgd};
    ///
    /// let engine = Engine::auto()?;
    /// let mut params = Params::builder().add("w", [4]).build(&engine)?;
    /// let mut sgd = Optimizer::builder(Sgd::new(0.1)).build(&params)?;
    /// if let Some((device, queue)) = engine.wgpu() {
    ///     let mut encoder = device.create_command_encoder(&Default::default());
    ///     // The backward pass is recorded here.
    ///     sgd.record(&mut encoder, &mut params)?;
    ///     queue.submit([encoder.finish()]);
    /// }
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::step`], and [`Error::Unsupported`] unless the engine is wgpu's.
    pub fn record(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        params: &mut Params,
    ) -> Result<()> {
        self.run(params, Vec::new(), self.model.engine.recording(encoder)?)
    }

    /// Records a step as [`Self::step_except`] takes one.
    ///
    /// # Errors
    /// As [`Self::record`], and [`Error::UnknownTensor`].
    pub fn record_except(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        params: &mut Params,
        excluded: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        self.run(params, self.model.find_all(excluded)?, self.model.engine.recording(encoder)?)
    }

    pub(crate) fn run(
        &self,
        params: &Params,
        excluded: Vec<usize>,
        target: Target<'_>,
    ) -> Result<()> {
        self.require_own(params)?;
        let excluded: Vec<_> = excluded.into_iter().map(|index| index as u32).collect();
        let mut excluded = sorted_by(&excluded, |&index| index);
        excluded.dedup();
        self.stepper.step(&self.settings, &excluded, target)
    }

    pub(crate) fn require_own(&self, params: &Params) -> Result<()> {
        if !Arc::ptr_eq(&self.model, &params.model) {
            let problem =
                "the optimizer was built for other Params, or another has since edited them";
            return Err(Error::Stale(problem.into()));
        }
        Ok(())
    }
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer").field("settings", &self.settings).finish_non_exhaustive()
    }
}
