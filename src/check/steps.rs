//! Optimizer steps against the reference's.

use super::{Outcome, Random};
use crate::{
    ActiveRows, AdamW, Engine, LossScale, Optimizer, OptimizerBuilder, Params, Precision, Report,
    Result, Rule, Sgd, Tensor, rules::Family,
};

/// Ragged on purpose: a scalar, an empty tensor, vector tails, and one of many chunks.
const SHAPES: [(&str, &[usize]); 6] = [
    ("gain", &[]),
    ("empty", &[0]),
    ("bias", &[67]),
    ("points", &[501, 3]),
    ("table", &[257, 259]),
    ("kernel", &[40, 7, 6]),
];
const STEPS: usize = 6;

#[derive(Clone, Debug)]
pub(super) struct Steps {
    optimizer: OptimizerBuilder,
    /// Whether a norm enters the update, so that not even the CPU promises the reference's bits.
    uses_norm: bool,
    /// Whether one step has an infinite gradient.
    overflows: bool,
    /// How gradients are stored.
    gradients: Precision,
    /// Whether gradients are whole numbers. From those any device computes the same moments, fused
    /// or not, and so rounds them the same way and gives Lion's sum the same sign.
    whole: bool,
    /// Whether two tensors have idle rows, one by indices. The other's are by a mask, or by its gradient
    /// if that is in fixed point.
    sparse: bool,
}

pub(super) fn all() -> Vec<(&'static str, Steps)> {
    let normed = |optimizer| Steps {
        optimizer,
        uses_norm: true,
        overflows: false,
        gradients: Precision::F32,
        whole: false,
        sparse: false,
    };
    let adamw = Optimizer::builder(AdamW::new(0.01));
    let guarded =
        adamw.clone().clip_norm(1.0).loss_scale(LossScale::dynamic().initial(4.0).growth(2.0, 2));
    let clipped = adamw.clone().clip_norm(1.0).zero_gradients(true);
    let fixed = adamw.clone().loss_scale(LossScale::dynamic().initial(64.0)).zero_gradients(true);
    let grouped = adamw.group("points", ["points"], Sgd::new(0.01).momentum(0.5));
    let grouped =
        grouped.column_scales("points", [1.0, 0.0, 2.0]).freeze(["bias"]).zero_gradients(true);
    let compact = |state, gradients| {
        let optimizer =
            Optimizer::builder(AdamW::new(0.01).betas((0.5, 0.5))).state("default", state);
        Steps { uses_norm: false, gradients, whole: true, ..normed(optimizer) }
    };
    let alone = |(name, rule): (_, Rule)| {
        let optimizer = match rule.family() {
            Family::Muon => {
                Optimizer::builder(AdamW::new(0.01)).group("muon", ["points", "kernel"], rule)
            }
            _ => Optimizer::builder(rule),
        };
        let (uses_norm, whole) =
            (rule.family().needs_whole_tensors(), rule.family() == Family::Lion);
        (name, Steps { uses_norm, whole, ..normed(optimizer) })
    };
    let options = [
        ("guard", Steps { overflows: true, ..normed(guarded) }),
        ("groups", Steps { uses_norm: false, ..normed(grouped) }),
        ("bf16 state, f16 gradients", compact(Precision::Bf16, Precision::F16)),
        ("int8 state, bf16 gradients", compact(Precision::Int8, Precision::Bf16)),
        (
            "i32 gradients, rows with a gradient",
            Steps {
                overflows: true,
                sparse: true,
                gradients: Precision::I32,
                whole: true,
                ..normed(fixed)
            },
        ),
        ("active rows", Steps { sparse: true, ..normed(clipped.clone()) }),
        ("active rows, average", Steps { sparse: true, ..normed(clipped.average(0.5)) }),
        (
            "active rows, int8 state",
            Steps { sparse: true, ..compact(Precision::Int8, Precision::F16) },
        ),
    ];
    Rule::examples().into_iter().map(alone).chain(options).collect()
}

/// Each tensor's weights before and after, and the last report.
type Run = (Vec<[Vec<f32>; 2]>, Report);

impl Steps {
    pub async fn run(&self, engine: &Engine) -> Result<Outcome> {
        let (got, report) = self.train(engine).await?;
        let (want, wanted_report) = self.train(&Engine::reference()).await?;
        let exact = !engine.backend().is_device() && !self.uses_norm;

        let mut outcome = Outcome::default();
        for (((name, _), [_, got]), [before, want]) in SHAPES.iter().zip(&got).zip(&want) {
            outcome.compare_all(name, got, want, if exact { 0.0 } else { bound(before, want) });
        }
        let counted = |report: &Report| (report.applied, report.skipped, report.loss_scale);
        let same = counted(&report) == counted(&wanted_report);
        outcome.require(same, || format!("the guard gave {report:?}, not {wanted_report:?}"));
        Ok(outcome)
    }

    async fn train(&self, engine: &Engine) -> Result<Run> {
        let builder = SHAPES
            .iter()
            .fold(Params::builder().gradient_precision(self.gradients), |all, &(name, shape)| {
                all.add(name, shape)
            });
        let mut params = builder.build(engine)?;
        let mut optimizer = self.optimizer.clone().build(&params)?;
        let mut random = Random::new(1);
        let mut draw = |shape: &[usize]| random.normal(shape.iter().product());

        let mut weights = Vec::new();
        for (name, shape) in SHAPES {
            let values = draw(shape);
            params.weights(name)?.write(&values)?;
            weights.push([values, Vec::new()]);
        }
        let mask = Tensor::zeros(engine, "mask", [257])?;
        for step in 0..STEPS {
            for (name, shape) in SHAPES {
                let mut gradient = draw(shape);
                if self.whole {
                    gradient.iter_mut().for_each(|g| *g = (50.0 * *g).round());
                }
                if self.gradients == Precision::I32 && name == "table" {
                    gradient.chunks_mut(259).skip(step).step_by(2).for_each(|row| row.fill(0.0));
                }
                if self.overflows && (step, name) == (2, "table") {
                    gradient.pop();
                    gradient.push(f32::INFINITY);
                }
                params.gradient(name)?.write(&gradient)?;
            }
            let mut rows = ActiveRows::new().except((step == 1).then_some("points"));
            let (looked_up, given) = ([66, step as u32, 66], [1.0, -2.0, 4.0]);
            if self.sparse {
                mask.write(&Vec::from_iter((0..257).map(|row| f32::from((row + step) % 3 == 0))))?;
                rows = match self.gradients {
                    Precision::I32 => rows.with_gradient(["table"]),
                    _ => rows.mask(["table"], &mask),
                };
                rows = rows.indices("bias", &looked_up, &given);
            }
            optimizer.step_rows(&mut params, &rows)?;
        }
        for ((name, _), [_, after]) in SHAPES.iter().zip(&mut weights) {
            *after = params.weights(name)?.read().await?;
        }
        Ok((weights, optimizer.report().await?))
    }
}

/// The bound of `docs/accuracy.md`, from a tensor's weights before and after the reference's run.
fn bound(before: &[f32], after: &[f32]) -> f64 {
    let largest = before.iter().chain(after).map(|p| p.abs()).fold(0.0, f32::max);
    let furthest = before.iter().zip(after).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    STEPS as f64
        * (f64::from(largest) / f64::from(1 << 22) + f64::from(furthest) / f64::from(1 << 17))
}
