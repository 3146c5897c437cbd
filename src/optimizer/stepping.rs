use std::{collections::HashSet, fmt, sync::Arc};

use super::{
    ActiveRows, Params,
    active_rows::Chosen,
    model::{Home, Model},
    state::{self, TensorState},
};
use crate::{
    Error, Result,
    backend::{Array, Buffer, Stepper, Subset, View},
    numbers::Packing,
    plan::step::{GroupIndex, Settings},
    sort::sort_by_key,
    tensor::{Averages, Lease},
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
    pub(crate) averages: Arc<Averages>,
    /// For handles to the averages.
    pub(super) lease: Lease,
    pub(crate) stepper: Box<dyn Stepper>,
}

impl Optimizer {
    /// Allocates whatever state is missing, and plans the steps. Every change of structure builds
    /// a whole new optimizer this way before it drops the old, so a failure changes nothing.
    pub(super) fn assemble(
        model: Arc<Model>,
        mut settings: Settings,
        mut states: Vec<TensorState>,
        [guard, counts]: [View; 2],
    ) -> Result<Self> {
        settings.guard.has_fixed_point =
            model.entries.iter().any(|entry| entry.gradient.packing == Packing::I32);
        settings.validate()?;
        settings.guard.require_unit()?;
        state::allocate(&model, &settings, &mut states)?;
        let stepper = state::stepper(&model, &settings, &states, [&guard, &counts])?;
        let (groups, lease) = (GroupIndex::of(&settings), model.lease.inner());
        let averages = state::averages(&model, &states);
        Ok(Self { model, settings, groups, states, guard, counts, averages, lease, stepper })
    }

    /// Takes one step, on every tensor that is not frozen.
    ///
    /// # Errors
    /// [`Error::Stale`] if `params` is not this optimizer's model, or has slices that are not lent;
    /// [`Error::Device`].
    pub fn step(&mut self, params: &mut Params) -> Result<()> {
        self.step_rows(params, &ActiveRows::new())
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
        self.step_rows(params, &ActiveRows::new().except(excluded))
    }

    /// Takes one step in which only some rows of some tensors take part.
    ///
    /// # Errors
    /// As [`Self::step_except`]; [`Error::Tensor`] if rows do not suit their tensor, or it is LAMB's or Muon's;
    /// [`Error::Limit`] on wgpu, if the gradients given with indices do not fit one binding.
    pub fn step_rows(&mut self, params: &mut Params, rows: &ActiveRows<'_>) -> Result<()> {
        self.require_own(params)?;
        self.stepper.step(&self.settings, &self.subset(rows)?, None)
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
        self.record_rows(encoder, params, &ActiveRows::new())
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
        self.record_rows(encoder, params, &ActiveRows::new().except(excluded))
    }

    /// Records a step as [`Self::step_rows`] takes one. A mask may be written earlier in the same encoder.
    ///
    /// # Errors
    /// As [`Self::record`] and [`Self::step_rows`].
    pub fn record_rows(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        params: &mut Params,
        rows: &ActiveRows<'_>,
    ) -> Result<()> {
        self.require_own(params)?;
        let subset = self.subset(rows)?;
        self.stepper.step(&self.settings, &subset, self.model.engine.recording(encoder)?)
    }

    /// Compiles now the few kernels that a first step with [active rows](ActiveRows) would stall for.
    /// Those of other steps were compiled when the optimizer was built.
    ///
    /// # Errors
    /// [`Error::Device`] if the driver refuses a kernel.
    pub fn warm_up(&self) -> Result<()> {
        self.stepper.warm_up()
    }

    fn subset<'a>(&self, rows: &ActiveRows<'a>) -> Result<Subset<'a>> {
        let named = rows.tensors.iter().map(|(name, choice)| Ok((self.model.find(name)?, choice)));
        let mut named = named.collect::<Result<Vec<_>>>()?;
        sort_by_key(&mut named, |&(index, _)| index);
        let mut subset = Subset::default();
        for same in named.chunk_by(|a, b| a.0 == b.0) {
            let (index, choice) = same[0];
            let (entry, state) = (&self.model.entries[index], &self.states[index]);
            if same.len() > 1 && same.iter().any(|(_, choice)| choice.is_some()) {
                return Err(Error::tensor(&entry.name, "is named twice in one step's rows"));
            }
            let rule = (!state.frozen).then(|| self.settings.rule(state.group));
            let tensor = Chosen {
                index,
                name: &entry.name,
                shape: &entry.shape,
                gradient: Some(&entry.gradient),
                rule,
            };
            match choice {
                Some(choice) => choice.add_to(&mut subset, &self.model.engine, tensor)?,
                None => subset.excluded.push(index as u32),
            }
        }
        Ok(subset)
    }

    pub(crate) fn require_own(&self, params: &Params) -> Result<()> {
        if !Arc::ptr_eq(&self.model, &params.model) {
            let problem =
                "the optimizer was built for other Params, or another has since edited them";
            return Err(Error::Stale(problem.into()));
        }
        Ok(())
    }

    /// Gives way to an optimizer that has its values in other memory. What that one does not share is
    /// destroyed, so wgpu refuses an encoder that still has a step on it.
    pub(super) fn replace_with(&mut self, next: Self) {
        let old = std::mem::replace(self, next);
        old.lease.end();
        if !Arc::ptr_eq(&old.model, &self.model) {
            old.model.lease.end();
        }
        old.own_buffers().difference(&self.own_buffers()).for_each(|buffer| buffer.destroy());
    }

    fn own_buffers(&self) -> HashSet<&Buffer> {
        let in_arenas = self.model.entries.iter().filter(|entry| matches!(entry.home, Home::Arena));
        let tensors = in_arenas.flat_map(|entry| [&entry.weights, &entry.gradient]);
        let state = self.states.iter().flat_map(|state| state.arrays.iter().flatten());
        let views = tensors.chain(state).flat_map(Array::views).chain([&self.counts]);
        views.map(|view| &view.buffer).collect()
    }
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer").field("settings", &self.settings).finish_non_exhaustive()
    }
}
