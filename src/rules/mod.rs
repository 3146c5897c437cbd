//! The update rules.

mod rule;
mod settings;

pub(crate) use rule::{Family, Rule};
pub(crate) use settings::*;

pub(crate) mod public {
    pub use super::{rule::Rule, settings::*};
}
