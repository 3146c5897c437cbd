//! The settings of a run: as they are given, and as its checkpoints keep them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    batches::Blocks,
    data::{Decoding, Rows, require_factor},
};
use crate::{
    Architecture, Decay, Error, Optimizer, Precision, Result, Rule, Trainer, TrainerBuilder,
};

/// A run's settings. Whatever is left out takes a default that suits the data or, on resuming, the
/// run's own value. Only `steps` may differ from that.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Settings {
    /// The number of atoms. Default: 8 times the width; 128 for pictures.
    pub atoms: Option<usize>,
    /// The most atoms in a row's code. Default: a 16th of the width, from 1 to 32; 3 for pictures.
    pub top: Option<usize>,
    /// Which scores are kept. Under BatchTopK, `top` is the codes' mean length. Default: TopK.
    pub architecture: Option<Architecture>,
    /// The steps in all. Default: 1,000.
    pub steps: Option<u64>,
    /// The rows in a step, from 2 to 2²⁴, or all of them if they are fewer. Default: 1,024.
    pub batch: Option<u64>,
    /// The learning rate. Default: 0.001; 0.01 for pictures.
    pub lr: Option<f64>,
    /// Fixes the first atoms and the order of the rows. Default: 0.
    pub seed: Option<u64>,
    /// The [name](Rule::named) of the update rule. Default: `adam`.
    pub rule: Option<String>,
    /// The precision of its moments. Default: f32.
    pub state: Option<Precision>,
    /// How the learning rate falls to the last step. Default: not at all.
    pub schedule: Option<Decay>,
    /// The steps over which the learning rate first rises. Default: 0.
    pub warm_up: Option<u64>,
    /// A limit on the gradients' norm. Default: none.
    pub clip_norm: Option<f64>,
    /// The [weight](TrainerBuilder::auxiliary_weight) of the loss that revives dead atoms. Default: 0;
    /// 0.3 for pictures.
    pub auxiliary_weight: Option<f64>,
    /// The rows after which an unfired atom is dead. Default: all the data's, from 10⁴ to 10⁶; 3,000
    /// for pictures.
    pub dead_after: Option<u32>,
    /// The side of a picture's patches, up to 64 pixels. Default: 8.
    pub patch: Option<usize>,
    /// Leaves out the rows whose norm is above this many times the median. Default: none.
    pub drop_outliers: Option<f64>,
}

/// Its fields are those of [`Settings`], and what fixes the rows. Those with a default may be missing.
#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    pub atoms: usize,
    top: usize,
    #[serde(default)]
    architecture: Architecture,
    pub steps: u64,
    pub batch: u64,
    lr: f64,
    pub seed: u64,
    rule: String,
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

impl Settings {
    pub(super) const PATCH: usize = 8;

    /// Checks the ranges that hold for any data. [`Run::fit`](super::Run::fit) does so too.
    ///
    /// # Errors
    /// [`Error::Setting`].
    pub fn validate(&self) -> Result<()> {
        let ranges = [
            ("atoms", self.atoms.map(|atoms| atoms as u64), 1..=u32::MAX.into()),
            ("top", self.top.map(|top| top as u64), 1..=u32::MAX.into()),
            ("steps", self.steps, 0..=u32::MAX.into()),
            ("batch", self.batch, 2..=1 << 24),
            ("patch", self.patch.map(|side| side as u64), 1..=64),
        ];
        for (name, value, range) in ranges {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let (least, most) = range.into_inner();
                let problem = format!("must be from {least} to {most}, not {value}");
                return Err(Error::setting(name, problem));
            }
        }
        self.drop_outliers.map_or(Ok(()), require_factor)
    }

    /// The recipe of a new run. Its checksum is yet to be set.
    pub(super) fn recipe(&self, data: &Rows<'_>) -> Result<Recipe> {
        let (atoms, top, lr, auxiliary_weight, dead_after) = match data.patch() {
            Some(_) => (128, 3, 0.01, 0.3, 3000),
            None if self.patch.is_some() => {
                return Err(Error::setting("patch", "is for a picture, not an array"));
            }
            None => {
                let (width, rows) = (data.width(), data.count().clamp(10_000, 1_000_000) as u32);
                (width.saturating_mul(8), (width / 16).clamp(1, 32), 1e-3, 0.0, rows)
            }
        };
        let atoms = self.atoms.unwrap_or(atoms);
        Ok(Recipe {
            atoms,
            top: self.top.unwrap_or(top.min(atoms)),
            architecture: self.architecture.unwrap_or_default(),
            steps: self.steps.unwrap_or(1000),
            batch: self.batch.unwrap_or(1024),
            lr: self.lr.unwrap_or(lr),
            seed: self.seed.unwrap_or(0),
            rule: self.rule.as_deref().unwrap_or("adam").into(),
            state: self.state.unwrap_or_default(),
            schedule: self.schedule.unwrap_or(Decay::Constant),
            warm_up: self.warm_up.unwrap_or(0),
            clip_norm: self.clip_norm,
            auxiliary_weight: self.auxiliary_weight.unwrap_or(auxiliary_weight),
            dead_after: self.dead_after.unwrap_or(dead_after),
            patch: self.patch.unwrap_or(Self::PATCH),
            drop_outliers: self.drop_outliers,
            decoding: Decoding::Composited,
            blocks: Blocks::for_data(data.count(), data.width()),
            data_checksum: 0,
        })
    }

    /// A saved recipe with any new number of steps, if nothing else that was given differs from it.
    pub(super) fn resume(&self, saved: Recipe) -> Result<Recipe> {
        let recipe = Recipe { steps: self.steps.unwrap_or(saved.steps), ..saved };
        let (given, kept) = (json!(self), json!(recipe));
        let numbers = [self.lr, self.clip_norm, self.auxiliary_weight].into_iter();
        // JSON has null for these, as for what was not given.
        for (name, number) in ["lr", "clip_norm", "auxiliary_weight"].into_iter().zip(numbers) {
            if number.is_some_and(|number| !number.is_finite()) {
                return Err(Error::setting(name, "must be finite"));
            }
        }
        let names = "atoms top batch lr seed rule state schedule warm_up clip_norm auxiliary_weight \
                     dead_after patch drop_outliers architecture";
        match names.split(' ').find(|name| !given[name].is_null() && given[name] != kept[name]) {
            None => Ok(recipe),
            Some(name) => {
                let problem =
                    format!("is {}, but the run was started with {}", given[name], kept[name]);
                Err(Error::setting(name, problem))
            }
        }
    }
}

impl Recipe {
    pub fn trainer<'a>(&self, width: usize) -> Result<TrainerBuilder<'a>> {
        let rule = Rule::named(&self.rule, self.lr)?;
        let mut optimizer = Optimizer::builder(rule).state("default", self.state);
        if let Some(limit) = self.clip_norm {
            optimizer = optimizer.clip_norm(limit);
        }
        let sized = Trainer::builder().atoms(self.atoms).width(width).top(self.top);
        let started = sized.architecture(self.architecture).optimizer(optimizer).seed(self.seed);
        Ok(started.auxiliary_weight(self.auxiliary_weight).dead_after(self.dead_after))
    }
}
