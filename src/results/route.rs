use std::fmt;

use crate::hardware::BackendKind;

/// Where a search ran, and why there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The back end that computed the scores.
    pub backend: BackendKind,
    /// Why it was chosen.
    pub reason: Reason,
}

/// Why a search took its [`Route`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The dictionary requires the device.
    Required,
    /// The dictionary's routing is off.
    Off,
    /// No GPU is in use.
    NoDevice,
    /// The search was too small to repay the transfers, or the device is the slower of the two.
    BelowBreakEven,
    /// The search was large enough to repay the transfers.
    AboveBreakEven,
    /// The device could not do it, for the reason given.
    DeviceFailed(String),
    /// The result joins several searches. The back end is the first one's; the statistics cover all.
    Merged,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.backend, self.reason)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Required => f.write_str("the device is required"),
            Self::Off => f.write_str("routing is off"),
            Self::NoDevice => f.write_str("no GPU is in use"),
            Self::BelowBreakEven => f.write_str("below the device's break-even"),
            Self::AboveBreakEven => f.write_str("above the device's break-even"),
            Self::DeviceFailed(cause) => f.write_str(cause),
            Self::Merged => f.write_str("merged from several searches"),
        }
    }
}
