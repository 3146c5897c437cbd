use bytemuck::{Pod, Zeroable};

use super::definition::{Definition, Moment, Rate, settings};
use crate::{
    Result,
    shader::{layout, wgsl},
    validate::{below_one, non_negative, positive},
};

settings! {
    /// RMSprop (Tieleman and Hinton, 2012), which may be centered (Graves, 2013).
    ///
    /// ```text
    /// g += weight_decay·p
    /// v = α·v + (1−α)·g²
    /// a = α·a + (1−α)·g if centered, else 0
    /// b = momentum·b + g/(√max(v − a², 0) + eps)
    /// p −= lr·b
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::RmsProp::new(0.01).momentum(0.9).centered(true);
    /// ```
    RmsProp {
        /// The decay rate α of the averages.
        alpha: f64 = 0.99,
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8,
        /// The L2 penalty.
        weight_decay: f64 = 0.0,
        /// The share of `b` that survives a step. At 0, `b` is not kept.
        momentum: f64 = 0.0,
        /// Divides by the gradient's standard deviation instead of its root mean square.
        centered: bool = false,
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct RmsPropCoefficients {
        alpha: f32,
        one_minus_alpha: f32,
        weight_decay: f32,
        momentum: f32,
        has_momentum: u32,
        centered: u32,
    }
}

impl Definition for RmsProp {
    type Coefficients = RmsPropCoefficients;
    const WGSL: &str = wgsl!("step/rules/rmsprop");
    const MOMENTS: &[Moment<Self>] = &[
        Moment::unsigned("square_avg"),
        Moment::signed("momentum_buffer").when(|rule| rule.momentum != 0.0),
        Moment::signed("grad_avg").when(|rule| rule.centered),
    ];

    fn validate(&self) -> Result<()> {
        below_one("alpha", self.alpha)?;
        positive("eps", self.eps)?;
        non_negative("weight_decay", self.weight_decay)?;
        non_negative("momentum", self.momentum)
    }

    fn rate(&self) -> Rate {
        Rate { lr: self.lr, eps: self.eps, ..Rate::default() }
    }

    fn coefficients(&self) -> RmsPropCoefficients {
        RmsPropCoefficients {
            alpha: self.alpha as f32,
            one_minus_alpha: (1.0 - self.alpha) as f32,
            weight_decay: self.weight_decay as f32,
            momentum: self.momentum as f32,
            has_momentum: (self.momentum != 0.0).into(),
            centered: self.centered.into(),
        }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        let plain = Self::new(0.001);
        vec![
            ("rmsprop", plain),
            ("rmsprop, momentum", plain.momentum(0.5).eps(0.1).weight_decay(0.1)),
            ("rmsprop, centered", plain.centered(true)),
            ("rmsprop, both", plain.momentum(0.9).centered(true)),
        ]
    }

    fn refuses_compact_state(&self) -> Option<&'static str> {
        self.centered.then_some("centered rmsprop, whose variance would be lost to rounding")
    }
}
