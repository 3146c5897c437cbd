//! What happens to the gradients before any rule sees them.

use bytemuck::{Pod, Zeroable};

use crate::{
    Error, Result,
    shader::layout,
    validate::{positive, require},
};

/// The factor that the caller multiplies its loss by, and that a step divides out again.
///
/// A dynamic scale follows PyTorch's `GradScaler`: it backs off at each step that is skipped for
/// non-finite gradients, and grows after a run of steps that are not.
///
/// ```
/// use wgfuse::LossScale;
///
/// let (fixed, dynamic) = (LossScale::fixed(1024.0), LossScale::dynamic().growth(2.0, 500));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(deny_unknown_fields))]
#[must_use]
pub struct LossScale {
    pub(crate) initial: f64,
    pub(crate) growth_factor: f64,
    pub(crate) growth_interval: u32,
    pub(crate) backoff_factor: f64,
    /// `None` for the default.
    #[cfg_attr(feature = "io", serde(default = "LossScale::absent_floor"))]
    pub(crate) floor: Option<f64>,
}

impl LossScale {
    /// The scale stays between this and its reciprocal, where both are normal in f32.
    pub(crate) const MIN: f32 = f32::MIN_POSITIVE;

    /// A scale that never changes.
    pub fn fixed(scale: f64) -> Self {
        Guard::NONE.loss_scale.initial(scale)
    }

    /// A scale that starts at 65,536, doubles after 2,000 good steps and halves at a bad one, down to 1.
    pub fn dynamic() -> Self {
        Self::fixed(65536.0).growth(2.0, 2000).backoff(0.5)
    }

    /// Starts at `scale`.
    pub fn initial(self, scale: f64) -> Self {
        Self { initial: scale, ..self }
    }

    /// Multiplies the scale by `factor` after `interval` good steps in a row.
    pub fn growth(self, factor: f64, interval: u32) -> Self {
        Self { growth_factor: factor, growth_interval: interval, ..self }
    }

    /// Multiplies the scale by `factor` at each skipped step.
    pub fn backoff(self, factor: f64) -> Self {
        Self { backoff_factor: factor, ..self }
    }

    /// Backs off no further than `scale`, so that a run of NaN steps cannot leave the scale too small
    /// for half gradients. Default: the lesser of 1 and the initial scale.
    pub fn floor(self, scale: f64) -> Self {
        Self { floor: Some(scale), ..self }
    }

    /// What a run keeps that was stored without one.
    #[cfg(feature = "io")]
    fn absent_floor() -> Option<f64> {
        Some(Self::MIN.into())
    }

    /// The least that a skipped step leaves the scale at.
    pub(crate) fn least(&self) -> f32 {
        match self.backoff_factor < 1.0 {
            true => self.floor.unwrap_or(self.initial.min(1.0)) as f32,
            false => Self::MIN,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self {
            initial, growth_factor: growth, growth_interval, backoff_factor: backoff, ..
        } = *self;
        positive("loss_scale", initial)?;
        if let Some(floor) = self.floor.filter(|&floor| floor != f64::from(Self::MIN)) {
            positive("floor", floor)?;
            require("floor", floor, floor <= initial, "at most the initial loss scale")?;
            if backoff == 1.0 {
                return Err(Error::setting("floor", "needs a loss scale that backs off"));
            }
        }
        positive("growth_factor", growth)?;
        positive("backoff_factor", backoff)?;
        require("growth_factor", growth, growth >= 1.0, "at least 1")?;
        require("backoff_factor", backoff, backoff <= 1.0, "at most 1")?;
        require("growth_interval", growth_interval.into(), growth_interval > 0, "at least 1")
    }
}

/// The guard's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(deny_unknown_fields))]
pub(crate) struct Guard {
    pub clip_norm: Option<f64>,
    pub loss_scale: LossScale,
    pub skip_non_finite: bool,
    /// Whether the gradients' norm is [`GuardState::given_norm`], in place of a measured one.
    #[cfg_attr(feature = "io", serde(skip))]
    pub norm_is_given: bool,
    /// Whether any gradient is in fixed point.
    #[cfg_attr(feature = "io", serde(skip))]
    pub has_fixed_point: bool,
}

impl Guard {
    pub const NONE: Self = Self {
        clip_norm: None,
        loss_scale: LossScale {
            initial: 1.0,
            growth_factor: 1.0,
            growth_interval: 2000,
            backoff_factor: 1.0,
            floor: None,
        },
        skip_non_finite: false,
        norm_is_given: false,
        has_fixed_point: false,
    };

    pub fn validate(&self) -> Result<()> {
        self.clip_norm.map_or(Ok(()), |limit| positive("clip_norm", limit))?;
        self.loss_scale.validate()
    }

    /// With no loss scale, fixed point would round nearly every gradient to 0.
    pub fn require_unit(&self) -> Result<()> {
        if self.has_fixed_point && self.loss_scale == Self::NONE.loss_scale {
            let problem = "must be set, and not to 1: i32 gradients count in units of one over it";
            return Err(Error::setting("loss_scale", problem));
        }
        Ok(())
    }

    /// Whether non-finite gradients cancel a step, as they must for a scale that moves, and for sums
    /// that may overflow.
    pub fn skips(&self) -> bool {
        let scale = self.loss_scale;
        let moves = scale.growth_factor != 1.0 || scale.backoff_factor != 1.0;
        self.skip_non_finite || self.has_fixed_point || moves
    }

    /// Whether a step needs the gradients' norm.
    pub fn measures(&self) -> bool {
        self.skips() || self.clip_norm.is_some()
    }

    pub fn constants(&self) -> GuardConstants {
        let scale = self.loss_scale;
        GuardConstants {
            measures: self.measures().into(),
            norm_is_given: self.norm_is_given.into(),
            skips: self.skips().into(),
            clip_norm: self.clip_norm.unwrap_or(0.0) as f32,
            growth_factor: scale.growth_factor as f32,
            growth_interval: scale.growth_interval,
            backoff_factor: scale.backoff_factor as f32,
            floor: scale.least(),
            growth_limit: (1.0 / f64::from(LossScale::MIN) / scale.growth_factor) as f32,
        }
    }
}

layout! {
    /// [`Guard`], for kernels.
    #[derive(Pod, Zeroable)]
    pub(crate) struct GuardConstants {
        measures: u32,
        norm_is_given: u32,
        skips: u32,
        /// 0 for no clipping.
        clip_norm: f32,
        growth_factor: f32,
        growth_interval: u32,
        backoff_factor: f32,
        floor: f32,
        /// The largest scale that may still grow.
        growth_limit: f32,
    }

    /// What the guard remembers between steps, in the back end's memory.
    #[derive(Default, Pod, Zeroable)]
    pub(crate) struct GuardState {
        /// First, because callers bind it.
        scale: f32,
        /// These two come from a prepared step's caller. The norm is of the scaled gradients.
        given_norm: f32,
        /// Skips the step unless it is ±0.
        given_skip: f32,
        /// Good steps since the scale last moved.
        streak: u32,
        applied: u32,
        skipped: u32,
        /// The last step's gradient norm, after unscaling and before clipping.
        norm: f32,
        /// Whether the last step measured that norm.
        measured: u32,
        /// Whether the last step was skipped.
        skip: u32,
        /// What the last step multiplied its gradients by.
        factor: f32,
    }
}
