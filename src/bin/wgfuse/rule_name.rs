use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use wgfuse::{AdaGrad, Adam, AdamW, Lamb, Rule, Sgd};

/// An update rule on the command line.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleName {
    Adam,
    Adamw,
    /// AdamW with AMSGrad
    Amsgrad,
    Sgd,
    /// SGD with momentum
    Momentum,
    Adagrad,
    Lamb,
}

impl RuleName {
    pub fn at(self, lr: f64) -> Rule {
        match self {
            Self::Adam => Adam::new(lr).into(),
            Self::Adamw => AdamW::new(lr).into(),
            Self::Amsgrad => AdamW::new(lr).amsgrad(true).into(),
            Self::Sgd => Sgd::new(lr).into(),
            Self::Momentum => Sgd::new(lr).momentum(0.9).into(),
            Self::Adagrad => AdaGrad::new(lr).into(),
            Self::Lamb => Lamb::new(lr).into(),
        }
    }
}
