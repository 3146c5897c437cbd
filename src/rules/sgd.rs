use bytemuck::{Pod, Zeroable};

use super::definition::{Definition, Moment, Rate, settings};
use crate::{
    Error, Result,
    shader::{layout, wgsl},
    validate::{non_negative, require},
};

settings! {
    /// Stochastic gradient descent, with optional momentum (Sutskever et al., 2013).
    ///
    /// ```text
    /// g += weight_decay·p
    /// b = g at t = 1, later momentum·b + (1−dampening)·g
    /// p −= lr·b, or with nesterov lr·(g + momentum·b)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::Sgd::new(0.1).momentum(0.9).nesterov(true);
    /// ```
    Sgd {
        /// The share of `b` that survives a step. At 0 no state is kept.
        momentum: f64 = 0.0,
        /// The share of the gradient that is withheld from `b`. Needs momentum.
        dampening: f64 = 0.0,
        /// Looks ahead along the momentum. Needs momentum, and no dampening.
        nesterov: bool = false,
        /// The L2 penalty.
        weight_decay: f64 = 0.0,
    }
}

layout! {
    #[derive(Pod, Zeroable)]
    pub(crate) struct SgdCoefficients {
        momentum: f32,
        one_minus_dampening: f32,
        nesterov: u32,
        weight_decay: f32,
    }
}

impl Definition for Sgd {
    type Coefficients = SgdCoefficients;
    const WGSL: &str = wgsl!("step/rules/sgd");
    const MOMENTS: &[Moment<Self>] =
        &[Moment::signed("momentum_buffer").when(|rule| rule.momentum != 0.0)];

    fn validate(&self) -> Result<()> {
        let Self { momentum, dampening, nesterov, weight_decay, .. } = *self;
        non_negative("momentum", momentum)?;
        require("dampening", dampening, (0.0..=1.0).contains(&dampening), "from 0 to 1")?;
        non_negative("weight_decay", weight_decay)?;
        if nesterov && (momentum == 0.0 || dampening != 0.0) {
            return Err(Error::setting("nesterov", "needs momentum, and no dampening"));
        }
        if dampening != 0.0 && momentum == 0.0 {
            return Err(Error::setting("dampening", "needs momentum"));
        }
        Ok(())
    }

    fn rate(&self) -> Rate {
        Rate { lr: self.lr, ..Rate::default() }
    }

    fn coefficients(&self) -> SgdCoefficients {
        SgdCoefficients {
            momentum: self.momentum as f32,
            one_minus_dampening: (1.0 - self.dampening) as f32,
            nesterov: self.nesterov.into(),
            weight_decay: self.weight_decay as f32,
        }
    }

    fn examples() -> Vec<(&'static str, Self)> {
        vec![
            ("sgd", Self::new(0.01).weight_decay(0.1)),
            ("nesterov", Self::new(0.01).momentum(0.9).nesterov(true)),
        ]
    }

    fn refuses_compact_state(&self) -> Option<&'static str> {
        (self.momentum == 0.0).then_some("sgd without momentum, which has none")
    }
}
