//! The update rules, one element at a time. Coefficients are formed in f64 and rounded once.

use crate::{
    numbers::Packing,
    rules::{AdaGrad, Adam, Lamb, Lion, MAX_MOMENTS, Muon, RmsProp, Rule, Sgd, TINY_EPS},
};

/// One tensor at its `t`-th update.
pub(super) struct Tensor<'a> {
    pub t: u32,
    pub column_scales: &'a [f64],
    /// Under Muon, the rows and the columns of each of its matrices.
    pub matrix: [usize; 2],
    /// How the moments will be stored.
    pub packings: [Packing; MAX_MOMENTS],
    pub p: &'a mut [f32],
    /// Unscaled, clipped, and negated under `maximize`.
    pub g: &'a [f32],
    /// Those of [`Rule::moments`], and then empty ones. LAMB's raw update goes in the last.
    pub moments: [&'a mut [f32]; MAX_MOMENTS],
}

impl Tensor<'_> {
    pub fn update(&mut self, rule: Rule) {
        match rule {
            Rule::Adam(rule) => self.adam(rule, 0.0),
            Rule::AdamW(rule) => {
                self.adam(rule.as_adam().weight_decay(0.0), rule.lr * rule.weight_decay);
            }
            Rule::Sgd(rule) => self.sgd(rule),
            Rule::AdaGrad(rule) => self.adagrad(rule),
            Rule::Lamb(rule) => self.lamb(rule),
            Rule::RmsProp(rule) => self.rmsprop(rule),
            Rule::Lion(rule) => self.lion(rule),
            Rule::Muon(rule) => self.muon(&rule),
        }
    }

    /// Leaves LAMB's raw update, and returns the norms of the weights and of that.
    pub fn raw_update(&mut self, rule: Rule) -> [f32; 2] {
        let Rule::Lamb(lamb) = rule else { unreachable!("only LAMB has a raw update") };
        let u = self.lamb_moments(lamb);
        self.moments[2].copy_from_slice(&u);
        [norm(&*self.p) as f32, norm(&u) as f32]
    }

    fn adam(&mut self, rule: Adam, decay: f64) {
        let ((beta1, beta2), (c1, c2)) = (rule.betas, self.corrections(rule.betas));
        let a = rule.lr * libm::sqrt(c2) / c1;
        let e = if rule.eps_hat { rule.eps } else { rule.eps * libm::sqrt(c2) } as f32;
        for i in 0..self.p.len() {
            let g = self.with_decay(i, self.g[i], rule.weight_decay);
            let m = self.move_moment(0, i, beta1, g);
            let mut v = self.move_square(1, i, beta2, g, least_square(m, e));
            if rule.amsgrad {
                let highest = self.moments[2][i];
                v = self.set_moment(2, i, if highest > v { highest } else { v });
            }
            self.descend(i, (self.scaled(i, a) * m) / (v.sqrt() + e), decay);
        }
    }

    fn sgd(&mut self, rule: Sgd) {
        let (momentum, undamped) = (rule.momentum as f32, (1.0 - rule.dampening) as f32);
        for i in 0..self.p.len() {
            let mut g = self.with_decay(i, self.g[i], rule.weight_decay);
            if rule.momentum != 0.0 {
                let later = momentum * self.moments[0][i] + undamped * g;
                let b = self.set_moment(0, i, if self.t == 1 { g } else { later });
                g = if rule.nesterov { g + momentum * b } else { b };
            }
            self.p[i] -= self.scaled(i, rule.lr) * g;
        }
    }

    fn adagrad(&mut self, rule: AdaGrad) {
        let lr = rule.lr / (1.0 + f64::from(self.t - 1) * rule.lr_decay);
        let initial = rule.initial_accumulator_value as f32;
        for i in 0..self.p.len() {
            let g = self.with_decay(i, self.g[i], rule.weight_decay);
            let before = if self.t == 1 { initial } else { self.moments[0][i] };
            let sum =
                self.set_moment(0, i, before + square(1.0, g, least_square(g, rule.eps as f32)));
            self.p[i] -= (self.scaled(i, lr) * g) / (sum.sqrt() + rule.eps as f32);
        }
    }

    fn rmsprop(&mut self, rule: RmsProp) {
        let has_momentum = rule.momentum != 0.0;
        for i in 0..self.p.len() {
            let g = self.with_decay(i, self.g[i], rule.weight_decay);
            let mut v = self.move_square(0, i, rule.alpha, g, least_square(g, rule.eps as f32));
            if rule.centered {
                let mean = self.move_moment(if has_momentum { 2 } else { 1 }, i, rule.alpha, g);
                v = (v - mean * mean).clamp(0.0, f32::INFINITY);
            }
            let mut b = g / (v.sqrt() + rule.eps as f32);
            if has_momentum {
                b = self.set_moment(1, i, rule.momentum as f32 * self.moments[1][i] + b);
            }
            self.p[i] -= self.scaled(i, rule.lr) * b;
        }
    }

    fn lion(&mut self, rule: Lion) {
        let (beta1, beta2) = rule.betas;
        for i in 0..self.p.len() {
            let direction = blend(beta1, self.moments[0][i], self.g[i]);
            let sign = if direction == 0.0 { 0.0 } else { direction.signum() };
            self.descend(i, self.scaled(i, rule.lr) * sign, rule.lr * rule.weight_decay);
            self.move_moment(0, i, beta2, self.g[i]);
        }
    }

    fn muon(&mut self, rule: &Muon) {
        let ([rows, columns], mut u) = (self.matrix, Vec::new());
        for i in 0..self.p.len() {
            let m = self.move_moment(0, i, rule.momentum, self.g[i]);
            u.push(if rule.nesterov { blend(rule.momentum, m, self.g[i]) } else { m });
        }
        let r = rule.adjust_lr_fn.factor(rows, columns);
        let matrices = u.chunks((rows * columns).max(1));
        for (i, x) in matrices.flat_map(|u| orthogonalised(u, rows, rule)).enumerate() {
            self.descend(i, self.scaled(i, rule.lr * r) * x, rule.lr * rule.weight_decay);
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
        let [m, v] = [0, 1].map(|index| {
            let (moment, packing) = (&*self.moments[index], self.packings[index]);
            packing.unpack(&packing.pack(moment, Some(self.t)), moment.len())
        });
        for (i, u) in self.lamb_direction(rule, &m, &v).into_iter().enumerate() {
            self.p[i] -= self.scaled(i, rule.lr * r) * u;
        }
    }

    /// Moves the moments, and returns the raw update.
    fn lamb_moments(&mut self, rule: Lamb) -> Vec<f32> {
        let e = (rule.eps * libm::sqrt(self.corrections(rule.betas).1)) as f32;
        for (i, &g) in self.g.iter().enumerate() {
            let m = self.move_moment(0, i, rule.betas.0, g);
            self.move_square(1, i, rule.betas.1, g, least_square(m, e));
        }
        self.lamb_direction(rule, self.moments[0], self.moments[1])
    }

    fn lamb_direction(&self, rule: Lamb, m: &[f32], v: &[f32]) -> Vec<f32> {
        let (c1, c2) = self.corrections(rule.betas);
        let (a, e) = ((libm::sqrt(c2) / c1) as f32, (rule.eps * libm::sqrt(c2)) as f32);
        (0..m.len())
            .map(|i| self.with_decay(i, (a * m[i]) / (v[i].sqrt() + e), rule.weight_decay))
            .collect()
    }

    /// Stores element `i` of a moment, with 0 for a subnormal, and returns what it stored.
    fn set_moment(&mut self, moment: usize, i: usize, x: f32) -> f32 {
        self.moments[moment][i] = if x.abs() < f32::MIN_POSITIVE { 0.0 } else { x };
        self.moments[moment][i]
    }

    /// The same, for a moving average of `x`.
    fn move_moment(&mut self, moment: usize, i: usize, beta: f64, x: f32) -> f32 {
        self.set_moment(moment, i, blend(beta, self.moments[moment][i], x))
    }

    /// The same, for a moving average of `g²` that takes in at least `least`.
    fn move_square(&mut self, moment: usize, i: usize, beta: f64, g: f32, least: f32) -> f32 {
        let kept = beta as f32 * self.moments[moment][i];
        self.set_moment(moment, i, kept + square((1.0 - beta) as f32, g, least))
    }

    /// Subtracts an update and a share of the weight as one sum. Alone, a small share would round away.
    fn descend(&mut self, i: usize, update: f32, decay: f64) {
        let decayed = update + self.scaled(i, decay) * self.p[i];
        self.p[i] -= if decay as f32 == 0.0 { update } else { decayed };
    }

    fn corrections(&self, (beta1, beta2): (f64, f64)) -> (f64, f64) {
        (1.0 - libm::pow(beta1, self.t.into()), 1.0 - libm::pow(beta2, self.t.into()))
    }

    fn with_decay(&self, i: usize, x: f32, weight_decay: f64) -> f32 {
        let decay = weight_decay as f32;
        if decay == 0.0 { x } else { x + decay * self.p[i] }
    }

    /// A learning rate, or a multiple of one, as it applies to element `i`.
    fn scaled(&self, i: usize, rate: f64) -> f32 {
        match self.column_scales {
            [] => rate as f32,
            scales => rate as f32 * scales[i % scales.len()] as f32,
        }
    }
}

/// Muon's `X`, for a `U` with so many rows.
fn orthogonalised(u: &[f32], rows: usize, rule: &Muon) -> Vec<f32> {
    let columns = u.len() / rows;
    if rows > columns {
        return transposed(&orthogonalised(&transposed(u, rows), columns, rule), columns);
    }
    let length = norm(u).clamp(rule.eps, f64::INFINITY);
    let mut x = Vec::from_iter(u.iter().map(|&u| (f64::from(u) / length) as f32));
    for [a, b, c] in rule.triples() {
        let gram = times_transpose(&x, &x, columns);
        let squared = times_transpose(&gram, &gram, rows);
        let blend = Vec::from_iter(gram.iter().zip(squared).map(|(g, g2)| b * g + c * g2));
        let moved = times_transpose(&blend, &transposed(&x, rows), rows);
        x.iter_mut().zip(moved).for_each(|(x, moved)| *x = a * *x + moved);
    }
    x
}

/// `A·Bᵀ`, where both have this width.
fn times_transpose(a: &[f32], b: &[f32], width: usize) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b);
    a.chunks(width).flat_map(|a| b.chunks(width).map(move |b| dot(a, b))).collect()
}

fn transposed(matrix: &[f32], rows: usize) -> Vec<f32> {
    (0..matrix.len()).map(|i| matrix[i % rows * (matrix.len() / rows) + i / rows]).collect()
}

fn blend(beta: f64, old: f32, new: f32) -> f32 {
    beta as f32 * old + (1.0 - beta) as f32 * new
}

/// `share·g²`, but at least `least`. It overflows only if the result must.
fn square(share: f32, g: f32, least: f32) -> f32 {
    // Taking the share's power of two first changes no bit, unless `g·g` would have overflowed.
    let power = f32::from_bits(share.to_bits() & f32::INFINITY.to_bits());
    let square = (power * g) * g * (share / power);
    if square < least { least } else { square }
}

/// The least that a square counts for in the `v` of `dividend / (√v + eps)`. If it underflowed and
/// the dividend did not, only a tiny `eps` would be left to divide by.
fn least_square(dividend: f32, eps: f32) -> f32 {
    if eps < TINY_EPS && dividend.abs() >= f32::MIN_POSITIVE { f32::MIN_POSITIVE } else { 0.0 }
}

pub(super) fn norm<'a>(values: impl IntoIterator<Item = &'a f32>) -> f64 {
    libm::sqrt(values.into_iter().fold(0.0, |sum, &x| sum + f64::from(x) * f64::from(x)))
}
