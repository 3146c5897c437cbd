//! One step's settings, and the f32 constants that kernels take in their place.

use std::collections::HashSet;

use bytemuck::{Pod, Zeroable};

use super::guard::{Guard, LossScale};
use crate::{
    Error, Result,
    numbers::{Packing, Precision},
    rules::{Adam, AdamW, Family, Rule},
    validate::{below_one, non_negative},
};

/// The bits of a weight's average before its first update: a NaN that arithmetic does not produce.
pub(crate) const NO_AVERAGE: u32 = u32::MAX;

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
        if let Some(other @ (Precision::F32 | Precision::Int8)) = self.half_copy {
            return Err(Error::setting("half_copy", format!("must be f16 or bf16, not {other}")));
        }
        let problem = match self.state {
            Precision::F32 => return Ok(()),
            Precision::F16 => "cannot be f16, which lacks the range: choose bf16".into(),
            state if self.settings.family() == Family::AdaGrad => {
                format!("cannot be {state} for adagrad, whose sum would outgrow its terms")
            }
            state if self.settings.moments().is_empty() => {
                format!("cannot be {state} for sgd without momentum, which has none")
            }
            _ => return Ok(()),
        };
        Err(Error::setting("state", problem))
    }

    /// How a tensor of `len` elements keeps one of its moments. Only the first has a sign.
    pub fn packing(&self, moment: usize, len: usize) -> Packing {
        /// Smaller tensors, such as biases, are delicate and have few bytes to save.
        const MIN_INT8: usize = 4096;
        match self.state {
            Precision::Int8 if len < MIN_INT8 => Packing::F32,
            Precision::Int8 if moment > 0 => Packing::UnsignedBytes,
            state => state.into(),
        }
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
    pub guard: Guard,
    pub zero_gradients: bool,
    pub average_decay: Option<f64>,
}

impl Settings {
    /// One group, and no options.
    pub fn new(rule: Rule) -> Self {
        Self {
            groups: vec![Group::new("default", rule)],
            lr_factor: 1.0,
            guard: Guard::NONE,
            zero_gradients: false,
            average_decay: None,
        }
    }

    pub fn validate(&self) -> Result<()> {
        let mut names = HashSet::new();
        if let Some(group) = self.groups.iter().find(|group| !names.insert(&group.name)) {
            return Err(Error::setting("group", format!("{:?} is named twice", group.name)));
        }
        self.validate_with(self.lr_factor)?;
        self.average_decay.map_or(Ok(()), |decay| below_one("average", decay))?;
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

    pub fn guard_constants(&self) -> GuardConstants {
        let scale = self.guard.loss_scale;
        GuardConstants {
            measures: self.guard.measures().into(),
            skips: self.guard.skips().into(),
            clip_norm: self.guard.clip_norm.unwrap_or(0.0) as f32,
            growth_factor: scale.growth_factor as f32,
            growth_interval: scale.growth_interval,
            backoff_factor: scale.backoff_factor as f32,
            growth_limit: (1.0 / f64::from(LossScale::MIN) / scale.growth_factor) as f32,
        }
    }

    /// Each group's constants, and the column scales that they index.
    pub fn group_constants(&self) -> (Vec<GroupConstants>, Vec<f32>) {
        let mut scales = Vec::new();
        let constants = self.groups.iter().enumerate().map(|(index, group)| {
            let first_scale = scales.len() as u32;
            scales.extend(group.column_scales.iter().map(|&scale| scale as f32));
            GroupConstants {
                epoch: group.epoch,
                first_scale,
                scales: group.column_scales.len() as u32,
                zero_gradients: self.zero_gradients.into(),
                average_rate: (1.0 - self.average_decay.unwrap_or(1.0)) as f32,
                ..GroupConstants::of(self.rule(index))
            }
        });
        (constants.collect(), scales)
    }
}

/// [`Guard`], for kernels.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct GuardConstants {
    pub measures: u32,
    pub skips: u32,
    /// 0 for no clipping.
    pub clip_norm: f32,
    pub growth_factor: f32,
    pub growth_interval: u32,
    pub backoff_factor: f32,
    /// The largest scale that may still grow.
    pub growth_limit: f32,
}

/// A [`Group`], for kernels. Whatever loses precision in f32 is formed in f64 first.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct GroupConstants {
    /// The rule's [`Family`](crate::rules::Family).
    pub family: u32,
    pub epoch: u32,
    pub first_scale: u32,
    pub scales: u32,
    pub zero_gradients: u32,
    /// `1 − decay` of the average.
    pub average_rate: f32,
    /// −1 under `maximize`, else 1.
    pub direction: f32,
    pub lr: f32,
    pub eps: f32,
    /// Weight decay that joins the gradient, or LAMB's update.
    pub decay: f32,
    /// `lr·weight_decay`, for decay that shrinks the weights.
    pub shrink: f32,
    /// β1, or SGD's momentum.
    pub beta1: f32,
    /// `1 − β1`, or SGD's `1 − dampening`.
    pub gain1: f32,
    pub ln_beta1: f32,
    pub beta2: f32,
    pub gain2: f32,
    pub ln_beta2: f32,
    pub eps_hat: u32,
    pub nesterov: u32,
    pub lr_decay: f32,
    pub fresh_moment: f32,
    /// 0 where the ratio is always 1.
    pub max_trust_ratio: f32,
}

impl GroupConstants {
    fn of(rule: Rule) -> Self {
        let common = |maximize: bool, decay: f64| Self {
            family: rule.family() as u32,
            direction: if maximize { -1.0 } else { 1.0 },
            lr: rule.lr() as f32,
            decay: decay as f32,
            fresh_moment: rule.fresh_moment(),
            ..Self::default()
        };
        match rule {
            Rule::Adam(Adam { betas, eps, weight_decay, eps_hat, maximize, .. }) => {
                common(maximize, weight_decay).with_moments(betas, eps, eps_hat)
            }
            Rule::AdamW(AdamW { lr, betas, eps, weight_decay, eps_hat, maximize, .. }) => Self {
                shrink: (lr * weight_decay) as f32,
                ..common(maximize, 0.0).with_moments(betas, eps, eps_hat)
            },
            Rule::Sgd(sgd) => Self {
                beta1: sgd.momentum as f32,
                gain1: (1.0 - sgd.dampening) as f32,
                nesterov: sgd.nesterov.into(),
                ..common(sgd.maximize, sgd.weight_decay)
            },
            Rule::AdaGrad(rule) => Self {
                eps: rule.eps as f32,
                lr_decay: rule.lr_decay as f32,
                ..common(rule.maximize, rule.weight_decay)
            },
            Rule::Lamb(lamb) => Self {
                max_trust_ratio: match lamb.always_adapt || lamb.weight_decay != 0.0 {
                    true => lamb.max_trust_ratio.map_or(f32::MAX, |limit| limit as f32),
                    false => 0.0,
                },
                ..common(lamb.maximize, lamb.weight_decay).with_moments(lamb.betas, lamb.eps, false)
            },
        }
    }

    fn with_moments(self, (beta1, beta2): (f64, f64), eps: f64, eps_hat: bool) -> Self {
        // Shaders may not be given the infinite logarithm of β = 0, and e⁻¹⁰⁰ serves as well.
        let ln = |beta| libm::log(beta).max(-100.0) as f32;
        Self {
            eps: eps as f32,
            eps_hat: eps_hat.into(),
            beta1: beta1 as f32,
            gain1: (1.0 - beta1) as f32,
            ln_beta1: ln(beta1),
            beta2: beta2 as f32,
            gain2: (1.0 - beta2) as f32,
            ln_beta2: ln(beta2),
            ..self
        }
    }
}
