use bytemuck::{Pod, Zeroable};

use super::definition::{Definition, Moment, Rate, settings};
use crate::{
    Result,
    shader::{layout, wgsl},
    validate::{below_one, non_negative, positive, require},
};

settings! {
    /// Adam, with weight decay added to the gradient (Kingma and Ba, 2015).
    ///
    /// ```text
    /// g += weight_decay·p
    /// m = β1·m + (1−β1)·g
    /// v = β2·v + (1−β2)·g²
    /// p −= lr·(m/c1) / (√(v/c2) + eps)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::Adam::new(1e-3).betas((0.9, 0.95)).amsgrad(true);
    /// ```
    Adam {
        /// The decay rates β1 and β2 of the two moments.
        betas: (f64, f64) = (0.9, 0.999),
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8,
        /// The L2 penalty.
        weight_decay: f64 = 0.0,
        /// Divides by the running maximum of `v` instead (Reddi, Kale and Kumar, 2018).
        amsgrad: bool = false,
        /// Places `eps` as TensorFlow does: `p −= lr·√c2/c1 · m/(√v + eps)`.
        eps_hat: bool = false,
    }
}

settings! {
    /// Adam, with weight decay applied to the weights (Loshchilov and Hutter, 2019).
    ///
    /// ```text
    /// p *= 1 − lr·weight_decay
    /// m = β1·m + (1−β1)·g
    /// v = β2·v + (1−β2)·g²
    /// p −= lr·(m/c1) / (√(v/c2) + eps)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::AdamW::new(3e-4).weight_decay(0.1);
    /// ```
    AdamW {
        /// The decay rates β1 and β2 of the two moments.
        betas: (f64, f64) = (0.9, 0.999),
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8,
        /// The share of a weight that each step removes, per unit of learning rate.
        weight_decay: f64 = 0.01,
        /// Divides by the running maximum of `v` instead (Reddi, Kale and Kumar, 2018).
        amsgrad: bool = false,
        /// Places `eps` as TensorFlow does: `p −= lr·√c2/c1 · m/(√v + eps)`.
        eps_hat: bool = false,
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct AdamCoefficients {
        beta1: f32,
        one_minus_beta1: f32,
        beta2: f32,
        one_minus_beta2: f32,
        /// Adam's, which joins the gradient.
        weight_decay: f32,
        /// AdamW's `lr·weight_decay`, the share of each weight that a step removes.
        decay: f32,
    }
}

impl Definition for Adam {
    type Coefficients = AdamCoefficients;
    const WGSL: &str = wgsl!("step/rules/adam");
    const MOMENTS: &[Moment<Self>] = &[
        Moment::signed("exp_avg"),
        Moment::unsigned("exp_avg_sq"),
        Moment::unsigned("max_exp_avg_sq").when(|rule| rule.amsgrad),
    ];

    fn validate(&self) -> Result<()> {
        let Self { lr, betas: (beta1, beta2), eps, weight_decay, .. } = *self;
        below_one("betas", beta1)?;
        below_one("betas", beta2)?;
        positive("eps", eps)?;
        non_negative("weight_decay", weight_decay)?;
        // The kernels see these settings only as products, which f32 must hold too.
        let survives = eps * libm::sqrt(1.0 - beta2) >= 2.0 * f64::from(f32::MIN_POSITIVE);
        require("eps", eps, survives, "large enough that eps·√(1−β2) is at least 2⁻¹²⁵")?;
        let finite = (lr / (1.0 - beta1)).max(lr * weight_decay) <= f64::from(f32::MAX);
        require(
            "lr",
            lr,
            finite,
            "small enough that lr/(1−β1) and lr·weight_decay are finite in f32",
        )
    }

    fn rate(&self) -> Rate {
        let Self { lr, betas, eps, eps_hat, .. } = *self;
        Rate { lr, betas, eps, eps_hat, ..Rate::default() }
    }

    fn coefficients(&self) -> AdamCoefficients {
        let (beta1, beta2) = self.betas;
        AdamCoefficients {
            beta1: beta1 as f32,
            one_minus_beta1: (1.0 - beta1) as f32,
            beta2: beta2 as f32,
            one_minus_beta2: (1.0 - beta2) as f32,
            weight_decay: self.weight_decay as f32,
            decay: 0.0,
        }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        vec![("adam", Self::new(0.01).maximize(true))]
    }
}

impl AdamW {
    /// The same settings, with the decay coupled.
    pub(crate) fn as_adam(&self) -> Adam {
        let Self { lr, maximize, betas, eps, weight_decay, amsgrad, eps_hat } = *self;
        Adam { lr, maximize, betas, eps, weight_decay, amsgrad, eps_hat }
    }
}

impl Definition for AdamW {
    type Coefficients = AdamCoefficients;
    const WGSL: &str = Adam::WGSL;
    const MOMENTS: &[Moment<Self>] = &[
        Moment::signed("exp_avg"),
        Moment::unsigned("exp_avg_sq"),
        Moment::unsigned("max_exp_avg_sq").when(|rule| rule.amsgrad),
    ];

    fn validate(&self) -> Result<()> {
        self.as_adam().validate()
    }

    fn rate(&self) -> Rate {
        self.as_adam().rate()
    }

    fn coefficients(&self) -> AdamCoefficients {
        let decay = (self.lr * self.weight_decay) as f32;
        AdamCoefficients { weight_decay: 0.0, decay, ..self.as_adam().coefficients() }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        vec![
            ("adamw", Self::new(0.01).weight_decay(0.1)),
            ("amsgrad", Self::new(0.01).betas((0.8, 0.9)).amsgrad(true).eps_hat(true)),
        ]
    }
}
