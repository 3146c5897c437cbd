//! The scalar part of a step: the guard's decision, and each tensor's coefficients.

use super::update::Coefficients;
use crate::{
    rules::{Adam, AdamW, Rule},
    step::{GroupConstants, GuardState, LossScale, Settings},
};

/// Decides the step's fate from the norm of its gradients as given, and moves the loss scale.
pub(super) fn guard(settings: &Settings, state: &mut GuardState, scaled_norm: Option<f64>) {
    let constants = settings.guard_constants();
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

/// The coefficients that depend on how far a tensor has come.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub group: usize,
    step: u32,
    rate: f32,
    eps: f32,
    trusted_lr: f32,
}

/// Advances the count of each tensor that has a group, and fills in its entry of `updates`.
pub(super) fn count(
    settings: &Settings,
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
            latest[group] = Some(Progress::new(group, settings.rule(group), step));
        }
        *update = latest[group];
    }
}

impl Progress {
    fn new(group: usize, rule: Rule, step: u32) -> Self {
        let t = f64::from(step);
        let corrected = |lr: f64, (beta1, beta2), eps: f64, eps_hat: bool| {
            let root_c2 = libm::sqrt(1.0 - libm::pow(beta2, t));
            (lr * root_c2 / (1.0 - libm::pow(beta1, t)), if eps_hat { eps } else { eps * root_c2 })
        };
        let (rate, eps) = match rule {
            Rule::Adam(Adam { lr, betas, eps, eps_hat, .. })
            | Rule::AdamW(AdamW { lr, betas, eps, eps_hat, .. }) => {
                corrected(lr, betas, eps, eps_hat)
            }
            Rule::Lamb(lamb) => corrected(1.0, lamb.betas, lamb.eps, false),
            Rule::Sgd(sgd) => (sgd.lr, 0.0),
            Rule::AdaGrad(rule) => (rule.lr / (1.0 + (t - 1.0) * rule.lr_decay), rule.eps),
        };
        Self { group, step, rate: rate as f32, eps: eps as f32, trusted_lr: 0.0 }
    }

    /// Forms LAMB's trust ratio from the norms of the weights and of the raw update.
    pub fn trust(&mut self, settings: &Settings, [weights, update]: [f64; 2]) {
        let Rule::Lamb(lamb) = settings.rule(self.group) else { return };
        let adapts =
            (lamb.always_adapt || lamb.weight_decay != 0.0) && weights > 0.0 && update > 0.0;
        let limit = lamb.max_trust_ratio.unwrap_or(f32::MAX.into());
        self.trusted_lr = (lamb.lr * if adapts { limit.min(weights / update) } else { 1.0 }) as f32;
    }

    pub fn coefficients(&self, group: GroupConstants, factor: f32) -> Coefficients {
        let Self { step, rate, eps, trusted_lr, .. } = *self;
        let factor = factor * group.direction;
        Coefficients { group, decays: group.decay != 0.0, step, factor, rate, eps, trusted_lr }
    }
}
