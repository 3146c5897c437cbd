//! One step's settings.

use std::collections::{HashMap, HashSet};

use super::{guard::Guard, muon::Matrices};
use crate::{
    Error, Result,
    numbers::{Packing, Precision},
    rules::{Family, Rule},
    validate::{below_one, non_negative},
};

/// The settings that a group's tensors share.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(deny_unknown_fields))]
pub(crate) struct Group {
    pub name: String,
    pub settings: Rule,
    /// Element `i` of a tensor learns at `column_scales[i % len]` times the rate. Empty for none.
    pub column_scales: Vec<f64>,
    #[cfg_attr(feature = "io", serde(default))]
    pub state: Precision,
    pub half_copy: Option<Precision>,
    /// Rises when the group restarts. A step count stamped with an older epoch reads as 0, so that
    /// a restart takes its place among recorded steps without a write of its own.
    #[cfg_attr(feature = "io", serde(skip))]
    pub epoch: u32,
}

impl Group {
    pub fn new(name: &str, settings: Rule) -> Self {
        let (name, state) = (name.to_owned(), Precision::F32);
        Self { name, settings, column_scales: Vec::new(), state, half_copy: None, epoch: 0 }
    }

    pub fn validate(&self, lr_factor: f64) -> Result<()> {
        self.settings.validate()?;
        self.settings.with_lr(self.settings.lr() * lr_factor).validate()?;
        self.column_scales.iter().try_for_each(|&scale| non_negative("column_scales", scale))?;
        if let Some(other @ (Precision::F32 | Precision::Int8 | Precision::I32)) = self.half_copy {
            return Err(Error::setting("half_copy", format!("must be f16 or bf16, not {other}")));
        }
        let problem = match (self.state, self.settings.refuses_compact_state()) {
            (Precision::F16, _) => "cannot be f16, which lacks the range: choose bf16".into(),
            (Precision::I32, _) => "cannot be i32, which is for gradients".into(),
            (Precision::F32, _) | (_, None) => return Ok(()),
            (state, Some(reason)) => format!("cannot be {state} for {reason}"),
        };
        Err(Error::setting("state", problem))
    }

    /// How a tensor of `len` elements keeps one of its moments.
    pub fn packing(&self, moment: usize, len: usize) -> Packing {
        /// Smaller tensors, such as biases, are delicate and have few bytes to save.
        const MIN_INT8: usize = 4096;
        match self.state {
            Precision::Int8 if len < MIN_INT8 => Packing::F32,
            Precision::Int8 => self.settings.family().bytes(moment),
            state => state.into(),
        }
    }

    /// How its rule sees a tensor of this shape, if that is Muon.
    pub fn matrices(&self, tensor: &str, shape: &[usize]) -> Result<Option<Matrices>> {
        let Rule::Muon(muon) = &self.settings else { return Ok(None) };
        Matrices::of(muon, tensor, shape).map(Some)
    }

    /// The count in a tensor's pair of count and epoch.
    pub fn count(&self, [count, epoch]: [u32; 2]) -> u32 {
        if epoch == self.epoch { count } else { 0 }
    }
}

/// Everything that can differ from one step to the next.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(deny_unknown_fields))]
pub(crate) struct Settings {
    pub groups: Vec<Group>,
    pub lr_factor: f64,
    /// Whether the caller set that factor, and so has taken it over from any run's schedule.
    #[cfg_attr(feature = "io", serde(skip))]
    pub is_factor_callers: bool,
    pub guard: Guard,
    pub zero_gradients: bool,
    pub average_decay: Option<f64>,
    #[cfg_attr(feature = "io", serde(default))]
    pub average_warm_up: bool,
}

/// Finds groups by name.
pub(crate) struct GroupIndex(HashMap<String, usize>);

impl GroupIndex {
    pub fn of(settings: &Settings) -> Self {
        Self(settings.groups.iter().map(|group| group.name.clone()).zip(0..).collect())
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        self.0.get(name).copied().ok_or_else(|| Error::UnknownGroup(name.into()))
    }
}

impl Settings {
    /// One group, and no options.
    pub fn new(rule: Rule) -> Self {
        Self {
            groups: vec![Group::new("default", rule)],
            lr_factor: 1.0,
            is_factor_callers: false,
            guard: Guard::NONE,
            zero_gradients: false,
            average_decay: None,
            average_warm_up: false,
        }
    }

    pub fn validate(&self) -> Result<()> {
        let mut names = HashSet::new();
        if let Some(group) = self.groups.iter().find(|group| !names.insert(&group.name)) {
            return Err(Error::setting("group", format!("{:?} is named twice", group.name)));
        }
        self.validate_with(self.lr_factor)?;
        self.average_decay.map_or(Ok(()), |decay| below_one("average", decay))?;
        if self.average_warm_up && self.average_decay.is_none() {
            return Err(Error::setting("average_warm_up", "needs an average"));
        }
        self.guard.validate()
    }

    /// Checks the groups as they would be under `lr_factor`.
    pub fn validate_with(&self, lr_factor: f64) -> Result<()> {
        non_negative("lr_factor", lr_factor)?;
        self.groups.iter().try_for_each(|group| group.validate(lr_factor))
    }

    /// A group's rule at this step's learning rate.
    pub fn rule(&self, group: usize) -> Rule {
        let rule = self.groups[group].settings;
        rule.with_lr(rule.lr() * self.lr_factor)
    }

    /// Whether a step needs LAMB's norms.
    pub fn has_lamb(&self) -> bool {
        self.groups.iter().any(|group| group.settings.family() == Family::Lamb)
    }
}
