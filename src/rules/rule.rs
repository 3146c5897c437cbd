use super::settings::{AdaGrad, Adam, AdamW, Lamb, Sgd};
use crate::{
    Error, Result,
    validate::{below_one, non_negative, positive, require},
};

/// Any update rule with its settings. Each rule converts into one.
///
/// With the `io` feature it serialises as checkpoints store it: `{"rule":"sgd","lr":0.1,…}`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(tag = "rule", rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Rule {
    /// See [`Adam`].
    Adam(Adam),
    /// See [`AdamW`].
    AdamW(AdamW),
    /// See [`Sgd`].
    Sgd(Sgd),
    /// See [`AdaGrad`].
    AdaGrad(AdaGrad),
    /// See [`Lamb`].
    Lamb(Lamb),
}

macro_rules! into_rule {
    ($($rule:ident),*) => {$(
        impl From<$rule> for Rule {
            fn from(settings: $rule) -> Self {
                Self::$rule(settings)
            }
        }
    )*};
}
into_rule!(Adam, AdamW, Sgd, AdaGrad, Lamb);

/// Rules that one kernel serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Family {
    Adam,
    Sgd,
    AdaGrad,
    Lamb,
}

impl Rule {
    /// `adam`, `adamw`, `sgd`, `adagrad` or `lamb`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Adam(_) => "adam",
            Self::AdamW(_) => "adamw",
            Self::Sgd(_) => "sgd",
            Self::AdaGrad(_) => "adagrad",
            Self::Lamb(_) => "lamb",
        }
    }

    /// The learning rate.
    pub fn lr(&self) -> f64 {
        *{ *self }.lr_mut()
    }

    /// The same rule at another learning rate.
    #[must_use]
    pub fn with_lr(mut self, lr: f64) -> Self {
        *self.lr_mut() = lr;
        self
    }

    fn lr_mut(&mut self) -> &mut f64 {
        match self {
            Self::Adam(Adam { lr, .. })
            | Self::AdamW(AdamW { lr, .. })
            | Self::Sgd(Sgd { lr, .. })
            | Self::AdaGrad(AdaGrad { lr, .. })
            | Self::Lamb(Lamb { lr, .. }) => lr,
        }
    }

    /// PyTorch's names for the moments that this rule keeps for each weight, in order.
    pub fn moments(&self) -> &'static [&'static str] {
        match self {
            Self::Adam(Adam { amsgrad: true, .. }) | Self::AdamW(AdamW { amsgrad: true, .. }) => {
                &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"]
            }
            Self::Adam(_) | Self::AdamW(_) | Self::Lamb(_) => &["exp_avg", "exp_avg_sq"],
            Self::Sgd(sgd) if sgd.momentum == 0.0 => &[],
            Self::Sgd(_) => &["momentum_buffer"],
            Self::AdaGrad(_) => &["sum"],
        }
    }

    /// What the moments hold before their first update.
    pub(crate) fn fresh_moment(&self) -> f32 {
        if let Self::AdaGrad(rule) = self { rule.initial_accumulator_value as f32 } else { 0.0 }
    }

    pub(crate) fn family(&self) -> Family {
        match self {
            Self::Adam(_) | Self::AdamW(_) => Family::Adam,
            Self::Sgd(_) => Family::Sgd,
            Self::AdaGrad(_) => Family::AdaGrad,
            Self::Lamb(_) => Family::Lamb,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        non_negative("lr", self.lr())?;
        match *self {
            Self::Adam(Adam { betas, eps, weight_decay, .. })
            | Self::AdamW(AdamW { betas, eps, weight_decay, .. }) => {
                validate_adam(self.lr(), betas, eps, weight_decay)
            }
            Self::Lamb(lamb) => {
                validate_adam(lamb.lr, lamb.betas, lamb.eps, lamb.weight_decay)?;
                lamb.max_trust_ratio.map_or(Ok(()), |limit| positive("max_trust_ratio", limit))
            }
            Self::Sgd(sgd) => validate_sgd(sgd),
            Self::AdaGrad(rule) => {
                non_negative("lr_decay", rule.lr_decay)?;
                non_negative("initial_accumulator_value", rule.initial_accumulator_value)?;
                positive("eps", rule.eps)?;
                non_negative("weight_decay", rule.weight_decay)
            }
        }
    }
}

fn validate_adam(lr: f64, (beta1, beta2): (f64, f64), eps: f64, weight_decay: f64) -> Result<()> {
    below_one("betas", beta1)?;
    below_one("betas", beta2)?;
    positive("eps", eps)?;
    non_negative("weight_decay", weight_decay)?;
    // The kernels see these settings only as products, which f32 must hold too.
    let survives = eps * libm::sqrt(1.0 - beta2) >= 2.0 * f64::from(f32::MIN_POSITIVE);
    require("eps", eps, survives, "large enough that eps·√(1−β2) is at least 2⁻¹²⁵")?;
    let finite = (lr / (1.0 - beta1)).max(lr * weight_decay) <= f64::from(f32::MAX);
    require("lr", lr, finite, "small enough that lr/(1−β1) and lr·weight_decay are finite in f32")
}

fn validate_sgd(sgd: Sgd) -> Result<()> {
    non_negative("momentum", sgd.momentum)?;
    require("dampening", sgd.dampening, (0.0..=1.0).contains(&sgd.dampening), "from 0 to 1")?;
    non_negative("weight_decay", sgd.weight_decay)?;
    if sgd.nesterov && (sgd.momentum == 0.0 || sgd.dampening != 0.0) {
        return Err(Error::setting("nesterov", "needs momentum, and no dampening"));
    }
    if sgd.dampening != 0.0 && sgd.momentum == 0.0 {
        return Err(Error::setting("dampening", "needs momentum"));
    }
    Ok(())
}
