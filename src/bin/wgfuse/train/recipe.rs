//! The settings of a run: as they are given, and as its checkpoints keep them.

use clap::{Args, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use serde_json::json;
use wgfuse::{Optimizer, Precision, Schedule, Trainer, TrainerBuilder};

use super::batches::Blocks;
use crate::{
    data::{Data, Decoding, parse_factor},
    output::{Failure, Outcome},
    rule_name::RuleName,
    up_to,
};

/// Whatever is left out takes its default or, on resuming, the run's own value.
#[derive(Args, Serialize)]
#[command(next_help_heading = "Settings, which a resumed run remembers")]
pub struct Request {
    /// Atoms in the dictionary [default: 8 times the width; 128 for a picture]
    #[arg(long, value_name = "K", value_parser = up_to(u32::MAX.into()))]
    atoms: Option<usize>,
    /// The most atoms in a row's code [default: a 16th of the width, from 1 to 32; 3 for a picture]
    #[arg(long, value_name = "S", value_parser = up_to(u32::MAX.into()))]
    top: Option<usize>,
    /// Steps in all; a resumed run may be given more [default: 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=u64::from(u32::MAX)))]
    steps: Option<u64>,
    /// Rows in a step, or all of them if they are fewer [default: 1024]
    #[arg(long, value_name = "B", value_parser = value_parser!(u64).range(2..=1 << 24))]
    batch: Option<u64>,
    /// The learning rate [default: 0.001; 0.01 for a picture]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    lr: Option<f64>,
    /// Fixes the first atoms and the order of the rows [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The update rule [default: adam]
    #[arg(long)]
    rule: Option<RuleName>,
    /// The precision of the moments: f32, bf16 or int8 [default: f32]
    #[arg(long)]
    state: Option<Precision>,
    /// How the learning rate falls to the last step [default: constant]
    #[arg(long)]
    schedule: Option<Decay>,
    /// Steps over which the learning rate first rises [default: 0]
    #[arg(long, value_name = "N")]
    warm_up: Option<u64>,
    /// A limit on the gradients' norm
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    clip_norm: Option<f64>,
    /// The weight of the loss that revives dead atoms; 0.03 is usual [default: 0; 0.3 for a picture]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    auxiliary_weight: Option<f64>,
    /// Rows after which an unfired atom is dead [default: all the data, from 10,000 to 1,000,000;
    /// 3,000 for a picture]
    #[arg(long, value_name = "ROWS")]
    dead_after: Option<u32>,
    /// The side of a picture's patches, in pixels [default: 8]
    #[arg(long, value_name = "N", value_parser = up_to(64))]
    patch: Option<usize>,
    /// Leave out the rows whose norm is above F times the median, as first tokens' may be
    #[arg(long, value_name = "F", value_parser = parse_factor)]
    drop_outliers: Option<f64>,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Decay {
    Constant,
    Linear,
    Cosine,
}

/// Its fields are those of [`Request`], and what fixes the rows. Those with a default may be missing.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub atoms: usize,
    pub top: usize,
    pub steps: u64,
    pub batch: u64,
    lr: f64,
    pub seed: u64,
    rule: RuleName,
    #[serde(default)]
    state: Precision,
    schedule: Decay,
    warm_up: u64,
    clip_norm: Option<f64>,
    auxiliary_weight: f64,
    dead_after: u32,
    pub patch: usize,
    #[serde(default)]
    pub drop_outliers: Option<f64>,
    #[serde(default)]
    pub decoding: Decoding,
    /// Without these, each epoch shuffles all the rows.
    #[serde(default)]
    pub blocks: Option<Blocks>,
    pub data_checksum: u32,
}

impl Request {
    pub fn patch(&self) -> usize {
        self.patch.unwrap_or(8)
    }

    /// The settings of a new run, with the defaults that suit the data. Its checksum is yet to be set.
    pub fn recipe(&self, data: &Data<'_>) -> Outcome<Recipe> {
        let (atoms, top, lr, auxiliary_weight, dead_after) = match data.patches() {
            Some(_) => (128, 3, 0.01, 0.3, 3000),
            None if self.patch.is_some() => {
                return Err(Failure::Message("--patch is for a picture, not an array".into()));
            }
            None => {
                let (width, rows) = (data.width(), data.rows().clamp(10_000, 1_000_000) as u32);
                (width.saturating_mul(8), (width / 16).clamp(1, 32), 1e-3, 0.0, rows)
            }
        };
        let atoms = self.atoms.unwrap_or(atoms);
        Ok(Recipe {
            atoms,
            top: self.top.unwrap_or(top.min(atoms)),
            steps: self.steps.unwrap_or(1000),
            batch: self.batch.unwrap_or(1024),
            lr: self.lr.unwrap_or(lr),
            seed: self.seed.unwrap_or(0),
            rule: self.rule.unwrap_or(RuleName::ADAM),
            state: self.state.unwrap_or_default(),
            schedule: self.schedule.unwrap_or(Decay::Constant),
            warm_up: self.warm_up.unwrap_or(0),
            clip_norm: self.clip_norm,
            auxiliary_weight: self.auxiliary_weight.unwrap_or(auxiliary_weight),
            dead_after: self.dead_after.unwrap_or(dead_after),
            patch: self.patch(),
            drop_outliers: self.drop_outliers,
            decoding: Decoding::Composited,
            blocks: Blocks::for_data(data.rows(), data.width()),
            data_checksum: 0,
        })
    }

    /// A saved recipe with any new number of steps, if nothing else that was given differs from it.
    pub fn resume(&self, saved: Recipe) -> Outcome<Recipe> {
        let recipe = Recipe { steps: self.steps.unwrap_or(saved.steps), ..saved };
        let (given, kept) = (json!(self), json!(recipe));
        let mut given = given.as_object().into_iter().flatten();
        match given.find(|&(name, value)| !value.is_null() && *value != kept[name]) {
            None => Ok(recipe),
            Some((name, value)) => Err(Failure::Message(format!(
                "--{} is {value}, but the run was started with {}",
                name.replace('_', "-"),
                kept[name]
            ))),
        }
    }
}

impl Recipe {
    pub fn trainer<'a>(&self, width: usize) -> TrainerBuilder<'a> {
        let optimizer = Optimizer::builder(self.rule.at(self.lr)).state("default", self.state);
        let sized = Trainer::builder().atoms(self.atoms).width(width).top(self.top);
        sized
            .optimizer(
                self.clip_norm.into_iter().fold(optimizer, |with, limit| with.clip_norm(limit)),
            )
            .seed(self.seed)
            .auxiliary_weight(self.auxiliary_weight)
            .dead_after(self.dead_after)
    }

    pub fn schedule(&self) -> Schedule {
        let decay = match self.schedule {
            Decay::Constant => Schedule::constant(),
            Decay::Linear => Schedule::linear(self.steps),
            Decay::Cosine => Schedule::cosine(self.steps),
        };
        decay.warm_up(self.warm_up)
    }
}
