//! The settings of each update rule, with PyTorch's names and defaults.

/// Declares a rule's settings: private fields, `new(lr)` with the defaults, and a setter for each.
macro_rules! settings {
    (
        $(#[$doc:meta])*
        $rule:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)* }
    ) => {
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
            pub(crate) maximize: bool,
            $(pub(crate) $field: $type,)*
        }

        impl $rule {
            /// The defaults, at the learning rate `lr`.
            pub fn new(lr: f64) -> Self {
                Self { lr, maximize: false, $($field: $default,)* }
            }

            /// Climbs the gradient instead of descending it. Default: off.
            pub fn maximize(self, maximize: bool) -> Self {
                Self { maximize, ..self }
            }

            $(
                $(#[$field_doc])*
                #[doc = concat!("\n\nDefault: `", stringify!($default), "`.")]
                pub fn $field(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )*
        }
    };
}

settings! {
    /// Adam, with weight decay added to the gradient (Kingma and Ba, 2015).
    ///
    /// ```text
    /// g += weight_decay·p
    /// m = β1·m + (1−β1)·g
    /// v = β2·v + (1−β2)·g²
    /// p −= lr·(m/c1) / (√(v/c2) + eps)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::Adam::new(1e-3).betas((0.9, 0.95)).amsgrad(true);
    /// ```
    Adam {
        /// The decay rates β1 and β2 of the two moments.
        betas: (f64, f64) = (0.9, 0.999),
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8,
        /// The L2 penalty.
        weight_decay: f64 = 0.0,
        /// Divides by the running maximum of `v` instead (Reddi, Kale and Kumar, 2018).
        amsgrad: bool = false,
        /// Places `eps` as TensorFlow does: `p −= lr·√c2/c1 · m/(√v + eps)`.
        eps_hat: bool = false,
    }
}

settings! {
    /// Adam, with weight decay applied to the weights (Loshchilov and Hutter, 2019).
    ///
    /// ```text
    /// p *= 1 − lr·weight_decay
    /// m = β1·m + (1−β1)·g
    /// v = β2·v + (1−β2)·g²
    /// p −= lr·(m/c1) / (√(v/c2) + eps)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::AdamW::new(3e-4).weight_decay(0.1);
    /// ```
    AdamW {
        /// The decay rates β1 and β2 of the two moments.
        betas: (f64, f64) = (0.9, 0.999),
        /// Keeps the divisor from zero.
        eps: f64 = 1e-8,
        /// The share of a weight that each step removes, per unit of learning rate.
        weight_decay: f64 = 0.01,
        /// Divides by the running maximum of `v` instead (Reddi, Kale and Kumar, 2018).
        amsgrad: bool = false,
        /// Places `eps` as TensorFlow does: `p −= lr·√c2/c1 · m/(√v + eps)`.
        eps_hat: bool = false,
    }
}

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

settings! {
    /// AdaGrad (Duchi, Hazan and Singer, 2011).
    ///
    /// ```text
    /// g += weight_decay·p
    /// s += g²
    /// p −= lr/(1 + (t−1)·lr_decay) · g/(√s + eps)
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::AdaGrad::new(0.01).initial_accumulator_value(0.1);
    /// ```
    AdaGrad {
        /// How fast the learning rate falls with the tensor's step count.
        lr_decay: f64 = 0.0,
        /// What `s` holds before the first step.
        initial_accumulator_value: f64 = 0.0,
        /// Keeps the divisor from zero.
        eps: f64 = 1e-10,
        /// The L2 penalty.
        weight_decay: f64 = 0.0,
    }
}

settings! {
    /// LAMB: Adam's direction, scaled to each tensor's own norm (You et al., 2020).
    ///
    /// ```text
    /// m = β1·m + (1−β1)·g
    /// v = β2·v + (1−β2)·g²
    /// u = (m/c1) / (√(v/c2) + eps) + weight_decay·p
    /// r = min(‖p‖/‖u‖, max_trust_ratio), or 1 if either norm is 0
    /// p −= lr·r·u
    /// ```
    ///
    /// ```
    /// let rule = wgfuse::Lamb::new(2e-3).max_trust_ratio(None);
    /// ```
    Lamb {
        /// The decay rates β1 and β2 of the two moments.
        betas: (f64, f64) = (0.9, 0.999),
        /// Keeps the divisor from zero.
        eps: f64 = 1e-6,
        /// The share of a weight that is added to its update.
        weight_decay: f64 = 0.01,
        /// The limit on `r`, if any.
        max_trust_ratio: Option<f64> = Some(10.0),
        /// When off, `r` is 1 wherever `weight_decay` is 0.
        always_adapt: bool = true,
    }
}
