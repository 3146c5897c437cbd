use super::{
    Optimizer, Params,
    settings::find_group,
    state::{self, TensorState},
};
use crate::{
    Error, Result,
    plan::{
        constants::{Group, Settings},
        guard::LossScale,
        rule::Rule,
    },
};

/// Sets up an [`Optimizer`]. Every option is off until it is set.
#[derive(Clone, Debug)]
#[must_use]
pub struct OptimizerBuilder {
    settings: Settings,
    /// Tensors' names, with their groups.
    members: Vec<(String, usize)>,
    frozen: Vec<String>,
    column_scales: Vec<(String, Vec<f64>)>,
}

impl OptimizerBuilder {
    pub(super) fn new(rule: Rule) -> Self {
        let settings = Settings::new(rule);
        Self { settings, members: Vec::new(), frozen: Vec::new(), column_scales: Vec::new() }
    }

    /// Gives some tensors a rule of their own, under a name by which to change it later.
    pub fn group(
        mut self,
        name: &str,
        tensors: impl IntoIterator<Item = impl AsRef<str>>,
        rule: impl Into<Rule>,
    ) -> Self {
        let group = self.settings.groups.len();
        self.settings.groups.push(Group::new(name, rule.into()));
        self.members.extend(tensors.into_iter().map(|tensor| (tensor.as_ref().into(), group)));
        self
    }

    /// Scales a group's learning rate by column. See [`Optimizer::set_column_scales`].
    pub fn column_scales(mut self, group: &str, scales: impl Into<Vec<f64>>) -> Self {
        self.column_scales.push((group.into(), scales.into()));
        self
    }

    /// Leaves some tensors out of every step. They take no state until they are thawed.
    pub fn freeze(mut self, tensors: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.frozen.extend(tensors.into_iter().map(|tensor| tensor.as_ref().into()));
        self
    }

    /// Scales all gradients by `min(1, limit / (norm + 1e-6))`, where `norm` is over all of them
    /// together, once unscaled. The gradients' memory is not changed.
    pub fn clip_norm(mut self, limit: f64) -> Self {
        self.settings.guard.clip_norm = Some(limit);
        self
    }

    /// Divides the gradients by a loss scale. A dynamic one also skips non-finite steps.
    pub fn loss_scale(mut self, scale: LossScale) -> Self {
        self.settings.guard.loss_scale = scale;
        self
    }

    /// Skips any step in which a gradient holds a NaN or an infinity, so that no weight, moment,
    /// count or average changes.
    pub fn skip_non_finite(mut self, skip: bool) -> Self {
        self.settings.guard.skip_non_finite = skip;
        self
    }

    /// Sets the gradients to 0 in the same pass, after a skipped step too.
    pub fn zero_gradients(mut self, zero: bool) -> Self {
        self.settings.zero_gradients = zero;
        self
    }

    /// Keeps an exponential moving average of the weights, in the same pass:
    /// `average += (1 − decay)·(p − average)`. It starts as the weights before their first update.
    pub fn average(mut self, decay: f64) -> Self {
        self.settings.average_decay = Some(decay);
        self
    }

    /// Allocates the state, plans the steps and compiles their kernels.
    ///
    /// # Errors
    /// [`Error::Setting`] naming a setting that is out of range; [`Error::UnknownTensor`] or
    /// [`Error::UnknownGroup`]; [`Error::Tensor`] for one that is in two groups or lacks its
    /// group's columns; [`Error::OutOfMemory`].
    pub fn build(self, params: &Params) -> Result<Optimizer> {
        let (model, mut settings) = (params.model.clone(), self.settings);
        for (group, scales) in self.column_scales {
            let group = find_group(&settings, &group)?;
            settings.groups[group].column_scales = scales;
        }
        settings.validate()?;

        let mut states = vec![TensorState::default(); model.entries.len()];
        for (name, group) in &self.members {
            let earlier = std::mem::replace(&mut states[model.find(name)?].group, *group);
            if earlier != 0 && earlier != *group {
                return Err(Error::tensor(name, "is in two groups"));
            }
        }
        model.find_all(&self.frozen)?.into_iter().for_each(|index| states[index].frozen = true);

        let backend = model.engine.backend();
        let guard = state::new_guard(backend, &settings)?;
        let counts = state::new_counts(backend, states.iter().map(|_| 0))?;
        Optimizer::assemble(model, settings, states, [guard, counts])
    }
}
