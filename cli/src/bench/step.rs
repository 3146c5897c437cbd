use clap::Args;
use serde_json::json;
use wgfuse::{Engine, Optimizer, Params, Precision, Rule, check::Random};

use super::{
    Clock, Measurement, Timing, active_rows::Rows, is_cpu, plain_loop::PlainLoop, plain_shader,
    random_values,
};
use crate::{
    options::{rule_names, up_to},
    output::Outcome,
};

#[derive(Args, Clone)]
pub struct Step {
    /// The number of tensors
    #[arg(long, value_name = "N", value_parser = up_to(10_000_000), required_unless_present = "gpt2")]
    tensors: Option<usize>,
    /// The elements in each
    #[arg(long, value_name = "L", value_parser = up_to(1 << 38), required_unless_present = "gpt2")]
    len: Option<usize>,
    /// Take the 148 tensors of GPT-2 instead
    #[arg(long, conflicts_with_all = ["tensors", "len"])]
    gpt2: bool,
    /// The update rule
    #[arg(long, default_value = "adamw", value_parser = rule_names())]
    rule: String,
    /// Clip the gradients' norm too
    #[arg(long)]
    clip: bool,
    /// The precision of the moments: f32, bf16 or int8
    #[arg(long, default_value = "f32")]
    state: Precision,
    /// The precision of the weights: f32 or bf16
    #[arg(long, default_value = "f32")]
    weights: Precision,
    /// The precision of the gradients: f32, f16 or bf16
    #[arg(long, default_value = "f32")]
    gradients: Precision,
    #[command(flatten)]
    rows: Rows,
}

impl Step {
    pub fn adamw(tensors: usize, len: usize, clip: bool) -> Self {
        Self {
            tensors: Some(tensors),
            len: Some(len),
            gpt2: false,
            rule: "adamw".into(),
            clip,
            state: Precision::F32,
            weights: Precision::F32,
            gradients: Precision::F32,
            rows: Rows::default(),
        }
    }

    fn lens(&self) -> Vec<usize> {
        const WIDTH: usize = 768;
        if let Some((tensors, len)) = self.tensors.zip(self.len) {
            return vec![len; tensors];
        }
        // In rows of the model's width: two norms and four layers, each with its bias.
        let block = [1, 1, 3 * WIDTH, 3, WIDTH, 1, 1, 1, 4 * WIDTH, 4, 4 * WIDTH, 1];
        [&[50_257, 1024, 1, 1], &block.repeat(12)[..]]
            .concat()
            .iter()
            .map(|rows| rows * WIDTH)
            .collect()
    }

    fn elements(&self) -> usize {
        self.lens().iter().sum()
    }

    fn rule(&self) -> Rule {
        Rule::named(&self.rule, 1e-3).expect("it is one of the library's names")
    }

    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let (&Self { len, clip, .. }, tensors) = (self, self.lens().len());
        let sizes = len.map_or("gpt2".into(), |len| format!("{tensors}×{len}"));
        self.require_room(engine)?;
        let (timing @ Timing { median_ms, .. }, state_bytes) = self.time(engine, clock)?;
        let is_plain_adam = matches!(&*self.rule, "adam" | "adamw") && !clip;
        let precisions = [self.weights, self.gradients, self.state];
        let plain_ms = match engine.wgpu() {
            _ if precisions != [Precision::F32; 3] || self.rows.active.is_some() => None,
            Some(device) if is_plain_adam => {
                Some(plain_shader::time(engine, device, self.elements(), clock)?)
            }
            _ => is_cpu(engine).then(|| self.time_plain_loop(clock)).transpose()?,
        };

        let [weights, gradients] =
            [self.weights, self.gradients].map(|each| f64::from(bits(each)) / 8.0);
        let second_pass = if self.rule == "lamb" { weights + state_bytes } else { 0.0 };
        let bytes = 2.0 * (weights + state_bytes)
            + gradients
            + second_pass
            + if clip { gradients } else { 0.0 };
        let gb_per_s =
            bytes * self.rows.active.unwrap_or(1.0) * self.elements() as f64 / median_ms / 1e6;
        let rule = &self.rule;
        let mut rate = format!("{gb_per_s:.1} GB/s");
        if let Some(plain_ms) = plain_ms {
            rate += &format!(", {:.0}% of a plain loop's speed", 100.0 * plain_ms / median_ms);
        }
        let mut title = format!("step {rule} {}", self.state);
        for (precision, role) in [(self.weights, "weights"), (self.gradients, "gradients")] {
            if precision != Precision::F32 {
                title += &format!(", {precision} {role}");
            }
        }
        title += &format!("{} {sizes}", if clip { " clipped" } else { "" });
        if let Some(share) = self.rows.active {
            title += &format!(", {}% active", 100.0 * share);
        }
        Ok(Measurement {
            title,
            timing,
            rate,
            fields: json!({
                "workload": "step", "rule": rule, "tensors": tensors, "len": len, "clip": clip,
                "state": self.state, "state_bytes": state_bytes,
                "weights": self.weights, "gradients": self.gradients, "active": self.rows.active,
                "gb_per_s": gb_per_s, "plain_loop_ms": plain_ms,
            }),
        })
    }

    /// For the model and its moments, and for one tensor's values on their way there.
    fn require_room(&self, engine: &Engine) -> Outcome {
        let lens = self.lens().into_iter().map(|len| len as u128);
        let (elements, largest) = (lens.clone().sum::<u128>(), lens.max().unwrap_or(0));
        let moments = bits(self.state) * self.rule().moments().len() as u32;
        let bytes = elements * u128::from(bits(self.weights) + bits(self.gradients) + moments) / 8;
        Ok(engine.require_room(&format!("a step of {elements} weights"), 4 * largest, bytes)?)
    }

    /// A step's time, and the bytes of state that it allocated for each weight.
    fn time(&self, engine: &Engine, clock: Clock) -> Outcome<(Timing, f64)> {
        let tensors =
            self.lens().into_iter().enumerate().map(|(index, len)| (index.to_string(), len));
        let mut declared =
            Params::builder().weight_precision(self.weights).gradient_precision(self.gradients);
        for (name, len) in tensors.clone() {
            declared = declared.add(name, self.rows.shape(len)?);
        }
        let mut params = declared.build(engine)?;
        let mut random = Random::new(0);
        for (name, len) in tensors {
            params.weights(&name)?.write(&random_values(&mut random, 1, len)?)?;
            params.gradient(&name)?.write(&random_values(&mut random, 1, len)?)?;
        }
        let builder = Optimizer::builder(self.rule()).state("default", self.state);
        let mut optimizer =
            if self.clip { builder.clip_norm(1.0) } else { builder }.build(&params)?;

        let draws = self.rows.draw(&params, &mut random)?;
        let turns = Vec::from_iter(draws.iter().map(|draw| draw.of_all(&params)));
        let mut turns = turns.iter().cycle();
        let timing = clock.time(engine, || {
            match turns.next() {
                Some(rows) => optimizer.step_rows(&mut params, rows)?,
                None => optimizer.step(&mut params)?,
            }
            Ok(engine.wait()?)
        })?;
        let [all, model] = [optimizer.layout(), params.layout()]
            .map(|layout| layout.arenas.iter().map(|arena| arena.bytes).sum::<u64>());
        Ok((timing, (all - model) as f64 / self.elements() as f64))
    }

    fn time_plain_loop(&self, clock: Clock) -> Outcome<f64> {
        let mut plain = PlainLoop::new(self.elements(), self.rule().moments().len());
        clock.median_ms(|| {
            if self.clip {
                plain.measure();
            }
            if self.rule == "lamb" {
                plain.update_twice()
            } else {
                plain.update()
            }
            Ok(())
        })
    }
}

fn bits(precision: Precision) -> u32 {
    match precision {
        Precision::Int8 => 9,
        Precision::F16 | Precision::Bf16 => 16,
        _ => 32,
    }
}
