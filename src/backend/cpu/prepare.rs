//! The scalar part of a step: the guard's decision, and each tensor's coefficients.

use crate::{
    plan::step::{GuardState, Settings},
    rules::{Lamb, Rate},
};

/// Decides the step's fate, and moves the loss scale. It calls for the `norm` and the `largest`
/// magnitude of the gradients as given only if it needs them.
pub(super) fn guard<T: ?Sized>(
    settings: &Settings,
    state: &mut GuardState,
    gradients: &mut T,
    [norm, largest]: [&dyn Fn(&mut T) -> f64; 2],
) {
    let (constants, is_given) = (settings.guard.constants(), settings.guard.norm_is_given);
    let mut factor = 1.0 / f64::from(state.scale);
    let scaled_norm = match constants.measures {
        0 => 0.0,
        _ if is_given => state.given_norm.into(),
        _ => norm(gradients),
    };
    let overflows = |scaled: f64| !(scaled as f32 * factor as f32).is_finite();
    // The norm bounds every gradient, so they are seldom read again.
    let skip = constants.skips != 0
        && overflows(scaled_norm)
        && (is_given || !scaled_norm.is_finite() || overflows(largest(gradients)));
    let skip = skip || state.given_skip.abs().to_bits() != 0;

    let norm = if constants.measures == 0 { 0.0 } else { scaled_norm * factor };
    if let Some(limit) = settings.guard.clip_norm
        && (norm + 1e-6 > limit || norm.is_nan())
    {
        factor *= limit / (norm + 1e-6);
    }
    (state.factor, state.norm) = (factor as f32, norm as f32);
    (state.measured, state.skip) = (constants.measures, skip.into());

    if skip {
        (state.skipped, state.streak) = (state.skipped.saturating_add(1), 0);
        state.scale = constants.floor.max(state.scale * constants.backoff_factor);
    } else {
        (state.applied, state.streak) = (state.applied.saturating_add(1), state.streak + 1);
    }
    if state.streak >= constants.growth_interval {
        state.streak = 0;
        if state.scale <= constants.growth_limit {
            state.scale *= constants.growth_factor;
        }
    }
}

/// One tensor's numbers for one step.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub group: usize,
    /// Which of its updates this is.
    pub step: u32,
    /// What its gradient is multiplied by.
    pub factor: f32,
    /// These two are from its rule's [`Rate`].
    pub rate: f32,
    pub eps: f32,
    /// LAMB's `lr·r`.
    pub trusted_lr: f32,
    /// `1 − decay` of its average.
    pub average_rate: f32,
}

/// Advances the count of each tensor that has a group, and fills in its entry of `updates`.
pub(super) fn count(
    settings: &Settings,
    factor: f32,
    groups: &[Option<usize>],
    counts: &mut [[u32; 2]],
    updates: &mut [Option<Progress>],
) {
    // Rounding to bf16 counts on a NaN's low bits being 0.
    let factor = if factor.is_nan() { f32::NAN } else { factor };
    // A group's tensors are nearly always at the same step, and powers cost more than small tensors.
    let mut latest: Vec<Option<Progress>> = vec![None; settings.groups.len()];
    for ((group, count), update) in groups.iter().zip(counts).zip(updates) {
        let Some(group) = *group else { continue };
        let step = settings.groups[group].count(*count).saturating_add(1);
        *count = [step, settings.groups[group].epoch];
        if latest[group].is_none_or(|progress| progress.step != step) {
            latest[group] = Some(Progress::new(settings, group, step, factor));
        }
        *update = latest[group];
    }
}

impl Progress {
    fn new(settings: &Settings, group: usize, step: u32, factor: f32) -> Self {
        let (rule, t) = (settings.rule(group), f64::from(step));
        let Rate { lr, lr_decay, betas: (beta1, beta2), eps, eps_hat } = rule.rate();
        let warming = if settings.average_warm_up { (1.0 + t) / (10.0 + t) } else { 1.0 };
        let (c1, root_c2) = (1.0 - libm::pow(beta1, t), libm::sqrt(1.0 - libm::pow(beta2, t)));
        Self {
            group,
            step,
            factor: if rule.maximizes() { -factor } else { factor },
            rate: (lr * root_c2 / c1 / (1.0 + (t - 1.0) * lr_decay)) as f32,
            eps: if eps_hat { eps } else { eps * root_c2 } as f32,
            trusted_lr: 0.0,
            average_rate: (1.0 - settings.average_decay.unwrap_or(1.0).min(warming)) as f32,
        }
    }

    /// Forms LAMB's trust ratio from the norms of the weights and of the raw update.
    pub fn trust(&mut self, lamb: Lamb, [weights, update]: [f64; 2]) {
        let limit = lamb.trust_limit().filter(|_| weights > 0.0 && update > 0.0);
        self.trusted_lr = (lamb.lr * limit.map_or(1.0, |limit| limit.min(weights / update))) as f32;
    }
}
