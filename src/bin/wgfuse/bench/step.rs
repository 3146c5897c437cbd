use clap::{Args, ValueEnum};
use serde_json::json;
use wgfuse::{Engine, Optimizer, Params, Rule, check::Random};

use super::{Clock, Measurement, is_cpu, plain_loop::PlainLoop, random_values};
use crate::{output::Outcome, rule_name::RuleName, up_to};

#[derive(Args)]
pub struct Step {
    /// The number of tensors
    #[arg(long, value_name = "N", value_parser = up_to(10_000_000))]
    tensors: usize,
    /// The elements in each
    #[arg(long, value_name = "L", value_parser = up_to(u64::MAX))]
    len: usize,
    /// The update rule
    #[arg(long, default_value = "adamw")]
    rule: RuleName,
    /// Clip the gradients' norm too
    #[arg(long)]
    clip: bool,
    /// The format of the moments
    #[arg(long, default_value = "f32", value_parser = ["f32"])]
    state: String,
}

impl Step {
    pub fn adamw(tensors: usize, len: usize, clip: bool) -> Self {
        Self { tensors, len, rule: RuleName::Adamw, clip, state: "f32".into() }
    }

    fn rule(&self) -> Rule {
        self.rule.at(1e-3)
    }

    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let Self { tensors, len, clip, .. } = *self;
        let (median_ms, dispatches) = self.time(engine, clock)?;
        let plain_ms = is_cpu(engine).then(|| self.time_plain_loop(clock)).transpose()?;

        let second_pass = if self.rule == RuleName::Lamb { 3 } else { 0 };
        let words = 3 + 2 * self.rule().moments().len() + second_pass + usize::from(clip);
        let gb_per_s = (4 * words) as f64 * tensors as f64 * len as f64 / median_ms / 1e6;
        let rule = self
            .rule
            .to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default();
        let beside = match plain_ms {
            Some(plain_ms) => {
                format!(", {:.0}% of a plain loop's speed", 100.0 * plain_ms / median_ms)
            }
            None if dispatches > 0 => format!(", {dispatches} dispatches"),
            None => String::new(),
        };
        Ok(Measurement {
            title: format!("step {rule}{} {tensors}×{len}", if clip { " clipped" } else { "" }),
            median_ms,
            rate: format!("{gb_per_s:.1} GB/s{beside}"),
            fields: json!({
                "workload": "step", "rule": rule, "tensors": tensors, "len": len, "clip": clip,
                "state": self.state, "gb_per_s": gb_per_s, "dispatches": dispatches,
                "plain_loop_ms": plain_ms,
            }),
        })
    }

    /// A step's time, and its dispatches.
    fn time(&self, engine: &Engine, clock: Clock) -> Outcome<(f64, u64)> {
        let names = (0..self.tensors).map(|index| index.to_string());
        let mut params = names
            .clone()
            .fold(Params::builder(), |all, name| all.add(name, [self.len]))
            .build(engine)?;
        let mut random = Random::new(0);
        for name in names {
            params.weights(&name)?.write(&random_values(&mut random, 1, self.len)?)?;
            params.gradient(&name)?.write(&random_values(&mut random, 1, self.len)?)?;
        }
        let builder = Optimizer::builder(self.rule());
        let mut optimizer =
            if self.clip { builder.clip_norm(1.0) } else { builder }.build(&params)?;

        let mut dispatches = 0;
        let median_ms = clock.median_ms(|| {
            let before = engine.counters().dispatches;
            optimizer.step(&mut params)?;
            dispatches = engine.counters().dispatches - before;
            Ok(engine.wait()?)
        })?;
        Ok((median_ms, dispatches))
    }

    fn time_plain_loop(&self, clock: Clock) -> Outcome<f64> {
        let mut plain = PlainLoop::new(self.tensors * self.len, self.rule().moments().len());
        clock.median_ms(|| {
            if self.clip {
                plain.measure();
            }
            if self.rule == RuleName::Lamb {
                plain.update_twice()
            } else {
                plain.update()
            }
            Ok(())
        })
    }
}
