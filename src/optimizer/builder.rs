use super::{
    Optimizer, Params,
    state::{self, TensorState},
};
use crate::{
    Error, Precision, Result,
    plan::step::{Group, GroupIndex, LossScale, Settings},
    rules::Rule,
};

impl Optimizer {
    /// Starts an optimizer whose group `"default"` follows `rule`, and holds every tensor that is
    /// given to no other.
    pub fn builder(rule: impl Into<Rule>) -> OptimizerBuilder {
        OptimizerBuilder::new(rule.into())
    }
}

/// Sets up an [`Optimizer`]. Every option is off until it is set.
///
/// ```
/// use wgfuse::{AdamW, Engine, Optimizer, Params, Precision};
///
/// let params = Params::builder().add("w", [64, 64]).add("b", [64]).build(&Engine::auto()?)?;
/// let adamw = Optimizer::builder(AdamW::new(1e-3))
///     .group("no_decay", ["b"], AdamW::new(1e-3).weight_decay(0.0))
///     .state("default", Precision::Bf16)
///     .clip_norm(1.0)
///     .build(&params)?;
/// assert_eq!(adamw.groups().len(), 2);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct OptimizerBuilder {
    settings: Settings,
    /// Tensors' names, with their groups.
    members: Vec<(String, usize)>,
    frozen: Vec<String>,
    /// By the name of a group that may not have been given yet.
    options: Vec<(String, GroupOption)>,
}

#[derive(Clone, Debug)]
enum GroupOption {
    ColumnScales(Vec<f64>),
    State(Precision),
    HalfCopy(Precision),
}

impl OptimizerBuilder {
    fn new(rule: Rule) -> Self {
        let settings = Settings::new(rule);
        Self { settings, members: Vec::new(), frozen: Vec::new(), options: Vec::new() }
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
        self.options.push((group.into(), GroupOption::ColumnScales(scales.into())));
        self
    }

    /// Keeps a group's moments in bf16 or int8, rounded at random but repeatably. It is for the Adam
    /// family, LAMB, Lion, Muon, uncentered RMSprop and SGD's momentum. Under int8, tensors of fewer than 4,096 elements stay f32.
    pub fn state(mut self, group: &str, precision: Precision) -> Self {
        self.options.push((group.into(), GroupOption::State(precision)));
        self
    }

    /// Keeps an f16 or bf16 copy of a group's weights, written in the same pass. See
    /// [`Optimizer::half_copy`].
    pub fn half_copy(mut self, group: &str, precision: Precision) -> Self {
        self.options.push((group.into(), GroupOption::HalfCopy(precision)));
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

    /// Has the average forget its start sooner: at a tensor's `t`-th update, its decay is at most
    /// `(1 + t) / (10 + t)`.
    pub fn average_warm_up(mut self, warm_up: bool) -> Self {
        self.settings.average_warm_up = warm_up;
        self
    }

    /// Allocates the state, plans the steps and compiles their kernels.
    ///
    /// # Errors
    /// [`Error::Setting`] naming a setting that is out of range; [`Error::UnknownTensor`] or
    /// [`Error::UnknownGroup`]; [`Error::Tensor`] for one that is in two groups, lacks its
    /// group's columns or is no matrix for Muon; [`Error::OutOfMemory`].
    pub fn build(self, params: &Params) -> Result<Optimizer> {
        let (model, settings) = (params.model.clone(), self.settings()?);
        let states = self.states(model.entries.len(), &|name| model.find(name))?;
        let backend = model.engine.as_backend();
        let guard = state::new_guard(backend, &settings)?;
        let counts = state::new_counts(backend, states.iter().map(|_| 0))?;
        let optimizer = Optimizer::assemble(model, settings, states, [guard, counts])?;
        optimizer.refresh_half_copies().map(|()| optimizer)
    }

    /// The group of each of `count` tensors, and whether it is frozen.
    pub(super) fn states(
        &self,
        count: usize,
        find: &dyn Fn(&str) -> Result<usize>,
    ) -> Result<Vec<TensorState>> {
        let mut states = vec![TensorState::default(); count];
        for (name, group) in &self.members {
            let earlier = std::mem::replace(&mut states[find(name)?].group, *group);
            if earlier != 0 && earlier != *group {
                return Err(Error::tensor(name, "is in two groups"));
            }
        }
        for name in &self.frozen {
            states[find(name)?].frozen = true;
        }
        Ok(states)
    }

    /// The bytes of state that a tensor of `len` elements would have.
    pub(crate) fn state_bytes(&self, tensor: &str, len: usize) -> Result<u128> {
        let group = self.members.iter().find(|(name, _)| name == tensor).map_or(0, |&(_, at)| at);
        let allocated = !self.frozen.iter().any(|name| name == tensor);
        let state = TensorState { group, allocated, ..TensorState::default() };
        Ok(state.bytes(&self.settings()?, len)[1])
    }

    /// With the groups' options applied, and checked.
    pub(super) fn settings(&self) -> Result<Settings> {
        let (mut settings, groups) = (self.settings.clone(), GroupIndex::of(&self.settings));
        for (group, option) in &self.options {
            let group = &mut settings.groups[groups.find(group)?];
            match option {
                GroupOption::ColumnScales(scales) => group.column_scales.clone_from(scales),
                &GroupOption::State(precision) => group.state = precision,
                &GroupOption::HalfCopy(precision) => group.half_copy = Some(precision),
            }
        }
        settings.validate().map(|()| settings)
    }
}
