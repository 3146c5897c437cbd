//! What each rule declares about itself.

use bytemuck::Pod;

use crate::{Result, shader::Shared};

/// The most moments that a rule may keep.
pub(crate) const MAX_MOMENTS: usize = 3;
/// The most words in a rule's coefficients.
pub(crate) const MAX_COEFFICIENTS: usize = 8;

/// Only under an `eps` below this could a square's underflow show in an update: 2⁻⁴⁰.
pub(crate) const TINY_EPS: f32 = 1.0 / (1_u64 << 40) as f32;

/// All that the host knows of a rule. Each back end adds its formula for one element.
pub(crate) trait Definition: Copy + 'static {
    /// What its formula needs of its settings. They are formed in f64, and rounded once.
    type Coefficients: Shared + Pod;

    /// The formula in WGSL, from `shaders/step/rules`.
    const WGSL: &str;

    /// Those that it may keep, the optional ones last. The kept ones are numbered with no gaps.
    const MOMENTS: &[Moment<Self>];

    /// The names in each subset of those, by its bits. It is not to be overridden.
    const SUBSETS: &[[&str; MAX_MOMENTS]; 1 << MAX_MOMENTS] = &subsets(Self::MOMENTS);

    /// Checks every setting but `lr`, which is known to be at least 0.
    fn validate(&self) -> Result<()>;

    fn rate(&self) -> Rate;

    fn coefficients(&self) -> Self::Coefficients;

    /// Named settings that between them reach every branch of the formula, for `wgfuse check`.
    fn examples() -> Vec<(&'static str, Self)>;

    /// What the moments hold before their first update.
    fn initial_moment(&self) -> f32 {
        0.0
    }

    /// Why its moments must stay in f32, if they must. It follows "cannot be bf16 for".
    fn refuses_compact_state(&self) -> Option<&'static str> {
        None
    }

    /// The names of the moments that these settings keep.
    fn moments(&self) -> &'static [&'static str] {
        let is_kept = |moment: &Moment<Self>| moment.condition.is_none_or(|holds| holds(self));
        let bits =
            Self::MOMENTS.iter().rfold(0, |bits, moment| 2 * bits + usize::from(is_kept(moment)));
        &Self::SUBSETS[bits][..bits.count_ones() as usize]
    }
}

/// A number that the rule `R` keeps for each weight.
pub(crate) struct Moment<R> {
    /// PyTorch's, and the checkpoint's.
    name: &'static str,
    /// 8-bit state gives one that is never negative twice as many magnitudes.
    signed: bool,
    condition: Option<fn(&R) -> bool>,
}

impl<R> Moment<R> {
    pub const fn signed(name: &'static str) -> Self {
        Self { name, signed: true, condition: None }
    }

    pub const fn unsigned(name: &'static str) -> Self {
        Self { name, signed: false, condition: None }
    }

    /// Keeps it only under settings for which `condition` holds.
    pub const fn when(self, condition: fn(&R) -> bool) -> Self {
        Self { condition: Some(condition), ..self }
    }
}

const fn subsets<R>(moments: &[Moment<R>]) -> [[&'static str; MAX_MOMENTS]; 1 << MAX_MOMENTS] {
    let (mut all, mut bits) = ([[""; MAX_MOMENTS]; 1 << MAX_MOMENTS], 0);
    while bits < 1 << moments.len() {
        let (mut index, mut kept) = (0, 0);
        while index < moments.len() {
            if bits >> index & 1 == 1 {
                all[bits][kept] = moments[index].name;
                kept += 1;
            }
            index += 1;
        }
        bits += 1;
    }
    all
}

/// A rule's moments as its kernels see them, whatever its settings.
#[derive(Clone, Copy)]
pub(crate) struct MomentSlots {
    pub fewest: usize,
    pub most: usize,
    pub signed: [bool; MAX_MOMENTS],
}

impl MomentSlots {
    pub const fn of<R: Definition>() -> Self {
        let mut slots = Self { fewest: 0, most: 0, signed: [false; MAX_MOMENTS] };
        while slots.most < R::MOMENTS.len() {
            let Moment { signed, condition, .. } = &R::MOMENTS[slots.most];
            slots.signed[slots.most] = *signed;
            if condition.is_none() {
                assert!(slots.fewest == slots.most, "optional moments come last");
                slots.fewest += 1;
            } else {
                // It takes the slot of any before it that is not kept.
                assert!(*signed == slots.signed[slots.fewest], "optional moments are signed alike");
            }
            slots.most += 1;
        }
        slots
    }
}

/// How the `rate` and `eps` that a formula is given follow from a tensor's count of updates, `t`:
///
/// ```text
/// rate = lr·√c2/c1 / (1 + (t−1)·lr_decay)     c1 = 1−β1^t
/// eps  = eps·√c2, or with eps_hat just eps    c2 = 1−β2^t
/// ```
#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    pub lr: f64,
    pub lr_decay: f64,
    /// A β of 0 corrects nothing.
    pub betas: (f64, f64),
    pub eps: f64,
    pub eps_hat: bool,
}

/// Declares a rule's settings: private fields, `new(lr)` with the defaults, and a setter and a getter
/// for each. Every rule also gets `lr` and `maximize`, which is applied before its formula.
///
/// A stored rule that lacks a setting gets the default, or else the value after `=>`. So a new
/// setting must give the old behaviour at that value.
macro_rules! settings {
    (
        $(#[$doc:meta])*
        $rule:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr $(=> $absent:expr)?,)*
        }
    ) => { pastey::paste! {
        $(#[$doc])*
        ///
        /// In the recurrences, `p` is a weight, `g` its gradient, and `t` the tensor's own count of
        /// updates, from 1; `c1 = 1−β1^t` and `c2 = 1−β2^t`.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "io", serde(deny_unknown_fields))]
        #[must_use]
        pub struct $rule {
            pub(crate) lr: f64,
            #[cfg_attr(feature = "io", serde(default))]
            pub(crate) maximize: bool,
            $(
                #[cfg_attr(feature = "io", serde(default = "" $rule "::absent_" $field))]
                pub(crate) $field: $type,
            )*
        }

        impl $rule {
            /// The defaults, at the learning rate `lr`.
            pub fn new(lr: f64) -> Self {
                Self { lr, maximize: false, $($field: $default,)* }
            }

            /// The learning rate.
            pub fn get_lr(&self) -> f64 {
                self.lr
            }

            /// Climbs the gradient instead of descending it. Default: off.
            pub fn maximize(self, maximize: bool) -> Self {
                Self { maximize, ..self }
            }

            /// The value of [`maximize`](Self::maximize).
            pub fn get_maximize(&self) -> bool {
                self.maximize
            }

            $(
                $(#[$field_doc])*
                #[doc = concat!("\n\nDefault: `", stringify!($default), "`.")]
                pub fn $field(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }

                #[doc = "The value of [`" $field "`](Self::" $field ")."]
                pub fn [<get_ $field>](&self) -> $type {
                    self.$field
                }

                #[cfg(feature = "io")]
                fn [<absent_ $field>]() -> $type {
                    [$($absent,)? $default][0]
                }
            )*
        }
    }};
}
pub(super) use settings;
