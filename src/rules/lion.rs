use bytemuck::{Pod, Zeroable};

use super::definition::{Definition, Moment, Rate, settings};
use crate::{
    Result,
    shader::{layout, wgsl},
    validate::{below_one, non_negative, require},
};

settings! {
    /// Lion, which moves each weight by the learning rate, in the direction of a sign (Chen et al.,
    /// 2023). A usual learning rate is 1e-4. The sign of 0 is 0.
    ///
    /// ```text
    /// p *= 1 − lr·weight_decay
    /// p −= lr·sign(β1·m + (1−β1)·g)
    /// m = β2·m + (1−β2)·g
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::Lion::new(1e-4).weight_decay(0.1);
    /// ```
    Lion {
        /// The moment's share β1 in the direction, and its decay rate β2.
        betas: (f64, f64) = (0.9, 0.99),
        /// The share of a weight that each step removes, per unit of learning rate.
        weight_decay: f64 = 0.0,
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct LionCoefficients {
        beta1: f32,
        one_minus_beta1: f32,
        beta2: f32,
        one_minus_beta2: f32,
        /// `lr·weight_decay`.
        decay: f32,
    }
}

impl Definition for Lion {
    type Coefficients = LionCoefficients;
    const WGSL: &str = wgsl!("step/rules/lion");
    const MOMENTS: &[Moment<Self>] = &[Moment::signed("exp_avg")];

    fn validate(&self) -> Result<()> {
        below_one("betas", self.betas.0)?;
        below_one("betas", self.betas.1)?;
        non_negative("weight_decay", self.weight_decay)?;
        let finite = self.coefficients().decay.is_finite();
        require("lr", self.lr, finite, "small enough that lr·weight_decay is finite in f32")
    }

    fn rate(&self) -> Rate {
        Rate { lr: self.lr, ..Rate::default() }
    }

    fn coefficients(&self) -> LionCoefficients {
        let (beta1, beta2) = self.betas;
        LionCoefficients {
            beta1: beta1 as f32,
            one_minus_beta1: (1.0 - beta1) as f32,
            beta2: beta2 as f32,
            one_minus_beta2: (1.0 - beta2) as f32,
            decay: (self.lr * self.weight_decay) as f32,
        }
    }

    /// With these betas, sums of small whole numbers are exact, so every device finds the same signs.
    fn examples() -> Vec<(&'static str, Self)> {
        vec![("lion", Self::new(0.01).betas((0.75, 0.5)).weight_decay(0.1))]
    }
}
