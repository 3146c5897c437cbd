//! The update rules, one element at a time. Coefficients are formed in f64 and rounded once.

use crate::{
    numbers::Packing,
    rules::{AdaGrad, Adam, AdamW, Lamb, Rule, Sgd},
};

/// One tensor at its `t`-th update. Moments that its rule does not keep are empty.
pub(super) struct Tensor<'a> {
    pub t: u32,
    pub column_scales: &'a [f64],
    /// How `m` and `v` will be stored.
    pub packings: [Packing; 2],
    pub p: &'a mut [f32],
    /// Unscaled and clipped.
    pub g: &'a [f32],
    pub m: &'a mut [f32],
    pub v: &'a mut [f32],
    /// AMSGrad's maximum, or the place for LAMB's raw update.
    pub third: &'a mut [f32],
}

impl Tensor<'_> {
    pub fn update(&mut self, rule: Rule) {
        match rule {
            Rule::Adam(adam) => self.adam(adam, 0.0),
            Rule::AdamW(AdamW { lr, maximize, betas, eps, weight_decay, amsgrad, eps_hat }) => {
                let adam = Adam { lr, maximize, betas, eps, weight_decay: 0.0, amsgrad, eps_hat };
                self.adam(adam, (lr * weight_decay) as f32);
            }
            Rule::Sgd(sgd) => self.sgd(sgd),
            Rule::AdaGrad(adagrad) => self.adagrad(adagrad),
            Rule::Lamb(lamb) => self.lamb(lamb),
        }
    }

    /// Leaves LAMB's raw update in `third`, and returns the norms of the weights and of that.
    pub fn raw_update(&mut self, rule: Rule) -> [f32; 2] {
        let Rule::Lamb(lamb) = rule else { unreachable!("only LAMB has a raw update") };
        let u = self.lamb_moments(lamb);
        self.third.copy_from_slice(&u);
        [norm(&*self.p) as f32, norm(&u) as f32]
    }

    fn adam(&mut self, rule: Adam, shrink: f32) {
        let (c1, c2) = self.corrections(rule.betas);
        let a = (rule.lr * libm::sqrt(c2) / c1) as f32;
        let e = if rule.eps_hat { rule.eps } else { rule.eps * libm::sqrt(c2) } as f32;
        for i in 0..self.p.len() {
            let g = self.decayed(i, self.gradient(i, rule.maximize), rule.weight_decay);
            let (m, mut v) = self.move_moments(i, g, rule.betas);
            if rule.amsgrad {
                v = flushed(if self.third[i] > v { self.third[i] } else { v });
                self.third[i] = v;
            }
            self.p[i] *= 1.0 - self.scaled(i, shrink);
            self.p[i] -= (self.scaled(i, a) * m) / (v.sqrt() + e);
        }
    }

    fn sgd(&mut self, rule: Sgd) {
        let (momentum, gain) = (rule.momentum as f32, (1.0 - rule.dampening) as f32);
        for i in 0..self.p.len() {
            let mut g = self.decayed(i, self.gradient(i, rule.maximize), rule.weight_decay);
            if rule.momentum != 0.0 {
                self.m[i] = flushed(if self.t == 1 { g } else { momentum * self.m[i] + gain * g });
                g = if rule.nesterov { g + momentum * self.m[i] } else { self.m[i] };
            }
            self.p[i] -= self.scaled(i, rule.lr as f32) * g;
        }
    }

    fn adagrad(&mut self, rule: AdaGrad) {
        let lr = (rule.lr / (1.0 + f64::from(self.t - 1) * rule.lr_decay)) as f32;
        for i in 0..self.p.len() {
            let g = self.decayed(i, self.gradient(i, rule.maximize), rule.weight_decay);
            let sum = if self.t == 1 { rule.initial_accumulator_value as f32 } else { self.m[i] };
            self.m[i] = flushed(sum + g * g);
            self.p[i] -= (self.scaled(i, lr) * g) / (self.m[i].sqrt() + rule.eps as f32);
        }
    }

    fn lamb(&mut self, rule: Lamb) {
        let u = self.lamb_moments(rule);
        let (p_norm, u_norm) = (norm(&*self.p), norm(&u));
        let mut r = 1.0;
        if (rule.always_adapt || rule.weight_decay != 0.0) && p_norm > 0.0 && u_norm > 0.0 {
            r = (p_norm / u_norm).min(rule.max_trust_ratio.unwrap_or(f32::MAX.into()));
        }
        // A second pass finds the moments as they were stored.
        let [m, v] = [(&*self.m, self.packings[0]), (&*self.v, self.packings[1])].map(
            |(moment, packing)| packing.unpack(&packing.pack(moment, Some(self.t)), moment.len()),
        );
        for (i, u) in self.lamb_direction(rule, &m, &v).into_iter().enumerate() {
            self.p[i] -= self.scaled(i, (rule.lr * r) as f32) * u;
        }
    }

    /// Moves the moments, and returns the raw update.
    fn lamb_moments(&mut self, rule: Lamb) -> Vec<f32> {
        for i in 0..self.p.len() {
            self.move_moments(i, self.gradient(i, rule.maximize), rule.betas);
        }
        self.lamb_direction(rule, self.m, self.v)
    }

    fn lamb_direction(&self, rule: Lamb, m: &[f32], v: &[f32]) -> Vec<f32> {
        let (c1, c2) = self.corrections(rule.betas);
        let (a, e) = ((libm::sqrt(c2) / c1) as f32, (rule.eps * libm::sqrt(c2)) as f32);
        (0..m.len())
            .map(|i| self.decayed(i, (a * m[i]) / (v[i].sqrt() + e), rule.weight_decay))
            .collect()
    }

    fn move_moments(&mut self, i: usize, g: f32, (beta1, beta2): (f64, f64)) -> (f32, f32) {
        self.m[i] = flushed(beta1 as f32 * self.m[i] + (1.0 - beta1) as f32 * g);
        self.v[i] = flushed(beta2 as f32 * self.v[i] + (1.0 - beta2) as f32 * (g * g));
        (self.m[i], self.v[i])
    }

    fn corrections(&self, (beta1, beta2): (f64, f64)) -> (f64, f64) {
        (1.0 - libm::pow(beta1, self.t.into()), 1.0 - libm::pow(beta2, self.t.into()))
    }

    fn gradient(&self, i: usize, maximize: bool) -> f32 {
        if maximize { -self.g[i] } else { self.g[i] }
    }

    fn decayed(&self, i: usize, x: f32, weight_decay: f64) -> f32 {
        let decay = weight_decay as f32;
        if decay == 0.0 { x } else { x + decay * self.p[i] }
    }

    /// A learning rate, or a multiple of one, as it applies to element `i`.
    fn scaled(&self, i: usize, rate: f32) -> f32 {
        match self.column_scales {
            [] => rate,
            scales => rate * scales[i % scales.len()] as f32,
        }
    }
}

fn flushed(moment: f32) -> f32 {
    if moment.abs() < f32::MIN_POSITIVE { 0.0 } else { moment }
}

pub(super) fn norm<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    libm::sqrt(values.into_iter().fold(0.0, |sum, &x| sum + f64::from(x) * f64::from(x)))
}
