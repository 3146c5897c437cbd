//! Gathers the rules into [`Rule`](super::Rule), and their kernels into [`Family`](super::Family).

macro_rules! register {
    ($($file:ident: $family:ident $(, $other:ident)*;)*) => {
        $crate::rules::rule::register!(@families $($family)*);
        $crate::rules::rule::register!(@rules $($file $family $family, $($file $family $other,)*)*);
    };

    (@families $($family:ident)*) => {
        /// Rules that one kernel serves, named after the first. They differ only in coefficients.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Family {
            $($family,)*
        }

        impl Family {
            pub const ALL: &[Self] = &[$(Self::$family,)*];

            pub fn wgsl(self) -> &'static str {
                match self {
                    $(Self::$family => $family::WGSL,)*
                }
            }

            pub fn coefficients(self) -> &'static $crate::shader::Layout {
                use $crate::shader::Shared;
                match self {
                    $(Self::$family => <$family as Definition>::Coefficients::LAYOUT,)*
                }
            }

            pub fn slots(self) -> MomentSlots {
                match self {
                    $(Self::$family => const { MomentSlots::of::<$family>() },)*
                }
            }
        }
    };

    (@rules $($file:ident $family:ident $rule:ident,)*) => { pastey::paste! {
        pub(crate) mod public {
            pub use super::{Rule, $($file::$rule,)*};
        }

        /// Any update rule with its settings. Each rule converts into one.
        ///
        /// With the `io` feature it serialises as checkpoints store it: `{"rule":"sgd","lr":0.1,…}`.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "io", serde(tag = "rule", rename_all = "lowercase"))]
        #[non_exhaustive]
        #[expect(clippy::large_enum_variant, reason = "a box could not be copied")]
        pub enum Rule {
            $(
                #[doc = "See [`" $rule "`]."]
                $rule($rule),
            )*
        }

        $(impl From<$rule> for Rule {
            fn from(settings: $rule) -> Self {
                Self::$rule(settings)
            }
        })*

        impl Rule {
            /// Every rule's [name](Self::name).
            pub const NAMES: &[&str] = &[$(stringify!([<$rule:lower>]),)*];

            /// The rule of this [name](Self::name), with its defaults, at the learning rate `lr`. It also
            /// knows `amsgrad`, which is AdamW with AMSGrad, and `momentum`, which is SGD with 0.9 of that.
            ///
            /// # Errors
            /// [`Error::Setting`](crate::Error::Setting) for any other name than those and [`Self::NAMES`].
            pub fn named(name: &str, lr: f64) -> $crate::Result<Self> {
                let found = match name {
                    "amsgrad" => Some($crate::rules::AdamW::new(lr).amsgrad(true).into()),
                    "momentum" => Some($crate::rules::Sgd::new(lr).momentum(0.9).into()),
                    _ => [$($rule::new(lr).into(),)*].into_iter().find(|rule: &Self| rule.name() == name),
                };
                found.ok_or_else(|| {
                    let problem = format!("must be one of {:?}, not {name:?}", Self::NAMES);
                    $crate::Error::setting("rule", problem)
                })
            }

            /// The name of its type in lower case, such as `adamw`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$rule(_) => stringify!([<$rule:lower>]),)*
                }
            }

            /// The learning rate.
            pub fn lr(&self) -> f64 {
                match self {
                    $(Self::$rule(rule) => rule.lr,)*
                }
            }

            /// The same rule at another learning rate.
            #[must_use]
            pub fn with_lr(self, lr: f64) -> Self {
                match self {
                    $(Self::$rule(rule) => Self::$rule($rule { lr, ..rule }),)*
                }
            }

            /// PyTorch's names for the moments that this rule keeps for each weight, in order.
            pub fn moments(&self) -> &'static [&'static str] {
                match self {
                    $(Self::$rule(rule) => rule.moments(),)*
                }
            }

            pub(crate) fn family(&self) -> Family {
                match self {
                    $(Self::$rule(_) => Family::$family,)*
                }
            }

            pub(crate) fn maximizes(&self) -> bool {
                match self {
                    $(Self::$rule(rule) => rule.maximize,)*
                }
            }

            pub(crate) fn validate(&self) -> $crate::Result<()> {
                $crate::validate::non_negative("lr", self.lr())?;
                match self {
                    $(Self::$rule(rule) => rule.validate(),)*
                }
            }

            pub(crate) fn rate(&self) -> Rate {
                match self {
                    $(Self::$rule(rule) => rule.rate(),)*
                }
            }

            /// As words, followed by zeros.
            pub(crate) fn coefficients(&self) -> [u32; MAX_COEFFICIENTS] {
                match self {
                    $(Self::$rule(rule) => $crate::rules::rule::padded::<$family>(rule.coefficients()),)*
                }
            }

            pub(crate) fn initial_moment(&self) -> f32 {
                match self {
                    $(Self::$rule(rule) => rule.initial_moment(),)*
                }
            }

            pub(crate) fn refuses_compact_state(&self) -> Option<&'static str> {
                match self {
                    $(Self::$rule(rule) => rule.refuses_compact_state(),)*
                }
            }

            pub(crate) fn examples() -> Vec<(&'static str, Self)> {
                let mut all = Vec::new();
                $(all.extend($rule::examples().into_iter().map(|(name, rule)| (name, rule.into())));)*
                all
            }
        }
    }};
}
pub(super) use register;

use super::definition::{Definition, MAX_COEFFICIENTS};
use crate::shader::Shared;

pub(super) fn padded<R: Definition>(coefficients: R::Coefficients) -> [u32; MAX_COEFFICIENTS] {
    const { assert!(R::Coefficients::WORDS <= MAX_COEFFICIENTS) };
    let mut words = [0; MAX_COEFFICIENTS];
    words[..R::Coefficients::WORDS].copy_from_slice(coefficients.words());
    words
}
