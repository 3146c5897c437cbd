//! Changing an optimizer's settings between steps.

use super::{Optimizer, state::TensorState};
#[cfg(doc)]
use crate::Error;
use crate::{
    Result,
    plan::step::{Group, Guard, GuardState, LossScale, Settings, slot},
    rules::Rule,
    shader::Shared,
};

/// Each change applies from the next step that is taken or recorded, and to no earlier one, even if
/// that has yet to be submitted. A change that fails changes nothing.
impl Optimizer {
    /// Each group's name and rule, starting with `"default"`.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&str, Rule)> {
        self.settings.groups.iter().map(|group| (&*group.name, group.settings))
    }

    /// Multiplies every group's learning rate by `factor`, in place of the last factor. This is
    /// where a [`Schedule`](crate::Schedule) goes.
    ///
    /// # Errors
    /// [`Error::Setting`].
    pub fn set_lr_factor(&mut self, factor: f64) -> Result<()> {
        self.settings.validate_with(factor)?;
        (self.settings.lr_factor, self.settings.is_factor_callers) = (factor, true);
        Ok(())
    }

    /// Sets one group's learning rate.
    ///
    /// # Errors
    /// [`Error::UnknownGroup`] or [`Error::Setting`].
    pub fn set_lr(&mut self, group: &str, lr: f64) -> Result<()> {
        let rule = self.settings.groups[self.groups.find(group)?].settings;
        self.set_rule(group, rule.with_lr(lr))
    }

    /// Replaces one group's rule.
    ///
    /// Its tensors keep their moments and counts if only the rule's settings change, and among Adam,
    /// AdamW and LAMB. A [moment](Rule::moments) that is newly switched on starts at 0. After any
    /// other change, or if SGD gains or loses its momentum, they start afresh.
    ///
    /// # Errors
    /// [`Error::UnknownGroup`], [`Error::Setting`] or [`Error::OutOfMemory`]; [`Error::Tensor`] for one that is
    /// no matrix for Muon.
    pub fn set_rule(&mut self, group: &str, rule: impl Into<Rule>) -> Result<()> {
        let index = self.groups.find(group)?;
        let old = &self.settings.groups[index];
        let mut new = Group { settings: rule.into(), ..old.clone() };
        let essential =
            |rule: Rule| rule.moments().iter().take(rule.family().slots().fewest.max(1));
        // Muon's moment has the name of SGD's, but is a mean and not a sum.
        let is_muon = |group: &Group| group.settings.iteration().is_some();
        if essential(new.settings).ne(essential(old.settings)) || is_muon(&new) != is_muon(old) {
            new.epoch = old.epoch.wrapping_add(1);
        }
        self.replace_group(index, new)
    }

    /// Scales a group's learning rate, and with it any decoupled decay, by column: element `i` of each
    /// tensor takes `scales[i % scales.len()]`. The length must be the product of the tensor's last
    /// dimension or dimensions. An empty list turns this off.
    ///
    /// # Errors
    /// [`Error::UnknownGroup`], [`Error::Setting`], or [`Error::Tensor`] for one of another width.
    pub fn set_column_scales(&mut self, group: &str, scales: impl Into<Vec<f64>>) -> Result<()> {
        let index = self.groups.find(group)?;
        let new = Group { column_scales: scales.into(), ..self.settings.groups[index].clone() };
        self.replace_group(index, new)
    }

    /// Sets or removes the limit on the gradients' norm.
    ///
    /// # Errors
    /// [`Error::Setting`].
    pub fn set_clip_norm(&mut self, limit: Option<f64>) -> Result<()> {
        self.set_guard(Guard { clip_norm: limit, ..self.settings.guard })
    }

    /// Starts or stops skipping steps whose gradients are not finite.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`].
    pub fn set_skip_non_finite(&mut self, skip: bool) -> Result<()> {
        self.set_guard(Guard { skip_non_finite: skip, ..self.settings.guard })
    }

    /// Replaces the loss scale and its policy. Unlike the other changes, the new scale takes its
    /// place in the queue at once, so submit recorded steps first.
    ///
    /// # Errors
    /// [`Error::Setting`].
    pub fn set_loss_scale(&mut self, scale: LossScale) -> Result<()> {
        self.set_guard(Guard { loss_scale: scale, ..self.settings.guard })?;
        let state = GuardState { scale: scale.initial as f32, ..GuardState::default() };
        let scale_and_streak = 0..std::mem::offset_of!(GuardState, applied) / 4;
        let to = self.guard.slice(scale_and_streak.clone());
        self.model.engine.as_backend().write(&to, &state.words()[scale_and_streak])
    }

    /// Starts or stops clearing the gradients in each step.
    pub fn set_zero_gradients(&mut self, zero: bool) {
        self.settings.zero_gradients = zero;
    }

    /// Sets the average's decay, or drops the average. A new one starts from the weights.
    ///
    /// # Errors
    /// [`Error::Setting`] or [`Error::OutOfMemory`].
    pub fn set_average(&mut self, decay: Option<f64>) -> Result<()> {
        let average_warm_up = self.settings.average_warm_up && decay.is_some();
        let settings = Settings { average_decay: decay, average_warm_up, ..self.settings.clone() };
        self.replan(settings, self.states.clone())
    }

    /// Starts or stops [warming up the average](crate::OptimizerBuilder::average_warm_up).
    ///
    /// # Errors
    /// [`Error::Setting`] if there is no average to warm up.
    pub fn set_average_warm_up(&mut self, warm_up: bool) -> Result<()> {
        let settings = Settings { average_warm_up: warm_up, ..self.settings.clone() };
        settings.validate().map(|()| self.settings = settings)
    }

    fn set_guard(&mut self, guard: Guard) -> Result<()> {
        if guard.measures() != self.settings.guard.measures() {
            return self.replan(Settings { guard, ..self.settings.clone() }, self.states.clone());
        }
        guard.validate()?;
        guard.require_unit()?;
        self.settings.guard = guard;
        Ok(())
    }

    /// Freezes or thaws some tensors. A frozen tensor keeps whatever state it had.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`] or [`Error::OutOfMemory`].
    pub fn set_frozen(
        &mut self,
        tensors: impl IntoIterator<Item = impl AsRef<str>>,
        frozen: bool,
    ) -> Result<()> {
        let mut states = self.states.clone();
        self.model.find_all(tensors)?.into_iter().for_each(|index| states[index].frozen = frozen);
        self.replan(self.settings.clone(), states)
    }

    fn replace_group(&mut self, index: usize, new: Group) -> Result<()> {
        new.validate(self.settings.lr_factor)?;
        let old = &self.settings.groups[index];
        let structure = |Group { settings: rule, column_scales, .. }: &Group| {
            (rule.family(), rule.moments(), rule.iteration(), column_scales.len())
        };
        if structure(&new) == structure(old) && new.epoch == old.epoch {
            self.settings.groups[index] = new;
            return Ok(());
        }
        let (mut settings, mut states) = (self.settings.clone(), self.states.clone());
        let kept = if new.epoch == old.epoch { old.settings.moments() } else { &[] };
        for state in states.iter_mut().filter(|state| state.group == index) {
            let before = state.arrays.clone();
            state.arrays[slot::MOMENTS].fill(None);
            for (name, array) in new.settings.moments().iter().zip(&mut state.arrays[slot::MOMENTS])
            {
                let place = kept.iter().position(|old| old == name);
                *array = place.and_then(|place| before[slot::MOMENTS][place].clone());
            }
        }
        settings.groups[index] = new;
        self.replan(settings, states)
    }

    fn replan(&mut self, settings: Settings, states: Vec<TensorState>) -> Result<()> {
        let memory = [self.guard.clone(), self.counts.clone()];
        let mut next = Self::assemble(self.model.clone(), settings, states, memory)?;
        // Averages stay where they are, but a tensor's first thaw gives it one of its own.
        let count = |optimizer: &Self| optimizer.averages.iter().flatten().count();
        if count(&next) == count(self) {
            next.lease = self.lease.clone();
        } else {
            self.lease.end();
        }
        *self = next;
        Ok(())
    }
}
