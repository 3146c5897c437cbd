//! The scalar part of a step: the guard's decision, and each tensor's coefficients.

use crate::{
    rules::{Lamb, Rate, Rule},
    step::{GuardState, LossScale, Settings},
};

/// Decides the step's fate from the norm of its gradients as given, and moves the loss scale.
pub(super) fn guard(settings: &Settings, state: &mut GuardState, scaled_norm: Option<f64>) {
    let constants = settings.guard.constants();
    let mut factor = 1.0 / f64::from(state.scale);
    let norm = scaled_norm.map_or(0.0, |norm| norm * factor);
    if let Some(limit) = settings.guard.clip_norm
        && (norm + 1e-6 > limit || norm.is_nan())
    {
        factor *= limit / (norm + 1e-6);
    }
    let skip = constants.skips != 0 && !norm.is_finite();
    (state.factor, state.norm) = (factor as f32, norm as f32);
    (state.measured, state.skip) = (constants.measures, skip.into());

    if skip {
        (state.skipped, state.streak) = (state.skipped.saturating_add(1), 0);
        state.scale = LossScale::MIN.max(state.scale * constants.backoff_factor);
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
}

/// Advances the count of each tensor that has a group, and fills in its entry of `updates`.
pub(super) fn count(
    settings: &Settings,
    factor: f32,
    groups: &[Option<usize>],
    counts: &mut [[u32; 2]],
    updates: &mut [Option<Progress>],
) {
    // A group's tensors are nearly always at the same step, and powers cost more than small tensors.
    let mut latest: Vec<Option<Progress>> = vec![None; settings.groups.len()];
    for ((group, count), update) in groups.iter().zip(counts).zip(updates) {
        let Some(group) = *group else { continue };
        let step = settings.groups[group].count(*count).saturating_add(1);
        *count = [step, settings.groups[group].epoch];
        if latest[group].is_none_or(|progress| progress.step != step) {
            latest[group] = Some(Progress::new(group, settings.rule(group), step, factor));
        }
        *update = latest[group];
    }
}

impl Progress {
    fn new(group: usize, rule: Rule, step: u32, factor: f32) -> Self {
        let (Rate { lr, lr_decay, betas: (beta1, beta2), eps, eps_hat }, t) =
            (rule.rate(), f64::from(step));
        let (c1, root_c2) = (1.0 - libm::pow(beta1, t), libm::sqrt(1.0 - libm::pow(beta2, t)));
        Self {
            group,
            step,
            factor: if rule.maximizes() { -factor } else { factor },
            rate: (lr * root_c2 / c1 / (1.0 + (t - 1.0) * lr_decay)) as f32,
            eps: if eps_hat { eps } else { eps * root_c2 } as f32,
            trusted_lr: 0.0,
        }
    }

    /// Forms LAMB's trust ratio from the norms of the weights and of the raw update.
    pub fn trust(&mut self, lamb: Lamb, [weights, update]: [f64; 2]) {
        let limit = lamb.trust_limit().filter(|_| weights > 0.0 && update > 0.0);
        self.trusted_lr = (lamb.lr * limit.map_or(1.0, |limit| limit.min(weights / update))) as f32;
    }
}
