use bytemuck::{Pod, Zeroable};

use super::{
    adam::{Adam, AdamCoefficients},
    definition::{Definition, Moment, Rate, settings},
};
use crate::{
    Result,
    shader::{layout, wgsl},
    validate::positive,
};

settings! {
    /// LAMB: Adam's direction, scaled to each tensor's own norm (You et al., 2020).
    ///
    /// ```text
    /// m = β1·m + (1−β1)·g
    /// v = β2·v + (1−β2)·g²
    /// u = (m/c1) / (√(v/c2) + eps) + weight_decay·p
    /// r = min(‖p‖/‖u‖, max_trust_ratio), or 1 if either norm is 0
    /// p −= lr·r·u
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::Lamb::new(2e-3).max_trust_ratio(None);
    /// ```
    Lamb {
        /// The decay rates β1 and β2 of the two moments.
        betas: (f64, f64) = (0.9, 0.999),
        /// Keeps the divisor from zero.
        eps: f64 = 1e-6,
        /// The share of a weight that is added to its update.
        weight_decay: f64 = 0.01,
        /// The limit on `r`, if any.
        max_trust_ratio: Option<f64> = Some(10.0) => None,
        /// When off, `r` is 1 wherever `weight_decay` is 0.
        always_adapt: bool = true,
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct LambCoefficients {
        beta1: f32,
        one_minus_beta1: f32,
        beta2: f32,
        one_minus_beta2: f32,
        weight_decay: f32,
        lr: f32,
        /// 0 where the ratio is always 1.
        max_trust_ratio: f32,
    }
}

impl Lamb {
    /// The limit on the trust ratio, unless that is always 1.
    pub(crate) fn trust_limit(&self) -> Option<f64> {
        let adapts = self.always_adapt || self.weight_decay != 0.0;
        adapts.then(|| self.max_trust_ratio.unwrap_or(f32::MAX.into()))
    }

    fn as_adam(&self) -> Adam {
        Adam::new(self.lr).betas(self.betas).eps(self.eps).weight_decay(self.weight_decay)
    }
}

impl Definition for Lamb {
    type Coefficients = LambCoefficients;
    const WGSL: &str = wgsl!("step/rules/lamb");
    const MOMENTS: &[Moment<Self>] = &[Moment::signed("exp_avg"), Moment::unsigned("exp_avg_sq")];

    fn validate(&self) -> Result<()> {
        self.as_adam().validate()?;
        self.max_trust_ratio.map_or(Ok(()), |limit| positive("max_trust_ratio", limit))
    }

    /// The learning rate comes in after the norms.
    fn rate(&self) -> Rate {
        Rate { lr: 1.0, ..self.as_adam().rate() }
    }

    fn coefficients(&self) -> LambCoefficients {
        let AdamCoefficients {
            beta1, one_minus_beta1, beta2, one_minus_beta2, weight_decay, ..
        } = self.as_adam().coefficients();
        LambCoefficients {
            beta1,
            one_minus_beta1,
            beta2,
            one_minus_beta2,
            weight_decay,
            lr: self.lr as f32,
            max_trust_ratio: self.trust_limit().unwrap_or(0.0) as f32,
        }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        vec![("lamb", Self::new(0.01))]
    }
}
