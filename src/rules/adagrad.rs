use bytemuck::{Pod, Zeroable};

use super::definition::{Definition, Moment, Rate, settings};
use crate::{
    Result,
    shader::{layout, wgsl},
    validate::{non_negative, positive},
};

settings! {
    /// AdaGrad (Duchi, Hazan and Singer, 2011).
    ///
    /// ```text
    /// g += weight_decay·p
    /// s += g²
    /// p −= lr/(1 + (t−1)·lr_decay) · g/(√s + eps)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::AdaGrad::new(0.01).initial_accumulator_value(0.1);
    /// ```
    AdaGrad {
        /// How fast the learning rate falls with the tensor's step count.
        lr_decay: f64 = 0.0,
        /// What `s` holds before the first step.
        initial_accumulator_value: f64 = 0.0,
        /// Keeps the divisor from zero.
        eps: f64 = 1e-10,
        /// The L2 penalty.
        weight_decay: f64 = 0.0,
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct AdaGradCoefficients {
        initial_sum: f32,
        weight_decay: f32,
    }
}

impl Definition for AdaGrad {
    type Coefficients = AdaGradCoefficients;
    const WGSL: &str = wgsl!("step/rules/adagrad");
    const MOMENTS: &[Moment<Self>] = &[Moment::unsigned("sum")];

    fn validate(&self) -> Result<()> {
        non_negative("lr_decay", self.lr_decay)?;
        non_negative("initial_accumulator_value", self.initial_accumulator_value)?;
        positive("eps", self.eps)?;
        non_negative("weight_decay", self.weight_decay)
    }

    fn rate(&self) -> Rate {
        Rate { lr: self.lr, lr_decay: self.lr_decay, eps: self.eps, ..Rate::default() }
    }

    fn coefficients(&self) -> AdaGradCoefficients {
        AdaGradCoefficients {
            initial_sum: self.initial_moment(),
            weight_decay: self.weight_decay as f32,
        }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        vec![("adagrad", Self::new(0.01).lr_decay(0.1))]
    }

    fn initial_moment(&self) -> f32 {
        self.initial_accumulator_value as f32
    }

    fn refuses_compact_state(&self) -> Option<&'static str> {
        Some("adagrad, whose sum would outgrow its terms")
    }
}
