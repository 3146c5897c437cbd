//! Range checks for settings. Each fails on NaN, and on what f32 cannot hold.

use crate::{Error, Result};

pub(crate) fn require(name: &'static str, value: f64, holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::setting(name, format!("must be {rule}, not {value:?}"))) }
}

pub(crate) fn non_negative(name: &'static str, value: f64) -> Result<()> {
    let holds = (0.0..=f64::from(f32::MAX)).contains(&value);
    require(name, value, holds, "at least 0 and finite in f32")
}

/// For divisors: the value and its reciprocal are both normal in f32.
pub(crate) fn positive(name: &'static str, value: f64) -> Result<()> {
    let least = f64::from(f32::MIN_POSITIVE);
    require(name, value, (least..=1.0 / least).contains(&value), "positive, from 1.2e-38 to 8.5e37")
}

pub(crate) fn below_one(name: &'static str, value: f64) -> Result<()> {
    require(name, value, (0.0..1.0).contains(&value), "at least 0 and below 1")
}
