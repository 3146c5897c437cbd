use std::sync::LazyLock;

use clap::{ValueEnum, builder::PossibleValue};
use serde::{Deserialize, Deserializer, Serialize, de};
use wgfuse::{AdamW, Rule, Sgd};

/// An update rule on the command line: any of the library's with its defaults, or one of two presets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RuleName(&'static str);

impl RuleName {
    pub const ADAM: Self = Self("adam");
    pub const ADAMW: Self = Self("adamw");
    pub const LAMB: Self = Self("lamb");
    const AMSGRAD: Self = Self("amsgrad");
    const MOMENTUM: Self = Self("momentum");

    pub fn at(self, lr: f64) -> Rule {
        match self {
            Self::AMSGRAD => AdamW::new(lr).amsgrad(true).into(),
            Self::MOMENTUM => Sgd::new(lr).momentum(0.9).into(),
            Self(name) => Rule::named(name, lr).expect("every other name is the library's"),
        }
    }
}

impl ValueEnum for RuleName {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<RuleName>> = LazyLock::new(|| {
            let rules = Rule::NAMES.iter().copied().map(RuleName);
            rules.chain([RuleName::AMSGRAD, RuleName::MOMENTUM]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new(self.0);
        Some(match *self {
            Self::AMSGRAD => value.help("AdamW with AMSGrad"),
            Self::MOMENTUM => value.help("SGD with momentum"),
            _ => value,
        })
    }
}

impl<'de> Deserialize<'de> for RuleName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_str(&String::deserialize(deserializer)?, false).map_err(de::Error::custom)
    }
}
