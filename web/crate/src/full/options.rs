//! The options that several handles take. `../src/options.ts` documents them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasm_bindgen::prelude::*;
use wgfuse::{LossScale, Optimizer, OptimizerBuilder, Precision, Rule, Schedule};

use crate::{
    Result,
    arguments::{named, parse, read, with},
    error::invalid,
};

/// A rule's name, and those of its settings that differ from the library's defaults.
#[derive(Deserialize)]
pub struct RuleOptions {
    name: String,
    lr: f64,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

impl RuleOptions {
    pub fn rule(self) -> Result<Rule> {
        let Self { name, lr, settings } = self;
        let defaults = Rule::named(&name, lr).map_err(|_| {
            invalid(format!("the rule must be one of {:?}, not {name:?}", Rule::NAMES))
        })?;
        let mut rule = json!(defaults);
        for (key, value) in settings {
            let words = key
                .chars()
                .flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c]));
            match rule
                .get_mut(String::from_iter(words).to_ascii_lowercase())
                .filter(|_| key != "rule")
            {
                Some(setting) => *setting = value,
                None => return Err(invalid(format!("{name} has no setting {key:?}"))),
            }
        }
        read(&name, rule)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ScaleOptions {
    initial: Option<f64>,
    growth_factor: Option<f64>,
    growth_interval: Option<u32>,
    backoff_factor: Option<f64>,
    floor: Option<f64>,
}

impl ScaleOptions {
    pub fn scale(self) -> LossScale {
        let (factor, interval) = (self.growth_factor.unwrap_or(2.0), self.growth_interval);
        let scale = LossScale::dynamic().growth(factor, interval.unwrap_or(2000));
        let scale = with(scale, self.floor, LossScale::floor);
        with(with(scale, self.initial, LossScale::initial), self.backoff_factor, LossScale::backoff)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupOptions {
    tensors: Vec<String>,
    rule: RuleOptions,
    column_scales: Option<Vec<f64>>,
    state: Option<Precision>,
    half_copy: Option<Precision>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OptimizerOptions {
    rule: RuleOptions,
    column_scales: Option<Vec<f64>>,
    state: Option<Precision>,
    half_copy: Option<Precision>,
    #[serde(default)]
    groups: BTreeMap<String, GroupOptions>,
    frozen: Option<Vec<String>>,
    clip_norm: Option<f64>,
    loss_scale: Option<ScaleOptions>,
    skip_non_finite: Option<bool>,
    zero_gradients: Option<bool>,
    pub average: Option<f64>,
    average_warm_up: Option<bool>,
}

impl OptimizerOptions {
    pub fn builder(self) -> Result<OptimizerBuilder> {
        let mut builder = Optimizer::builder(self.rule.rule()?)
            .freeze(self.frozen.unwrap_or_default())
            .skip_non_finite(self.skip_non_finite.unwrap_or_default())
            .average_warm_up(self.average_warm_up.unwrap_or_default())
            .zero_gradients(self.zero_gradients.unwrap_or_default());
        for (name, group) in self.groups {
            builder = builder.group(&name, group.tensors, group.rule.rule()?);
            builder = set_up(builder, &name, group.column_scales, [group.state, group.half_copy]);
        }
        builder = set_up(builder, "default", self.column_scales, [self.state, self.half_copy]);
        builder = with(builder, self.clip_norm, OptimizerBuilder::clip_norm);
        builder =
            with(builder, self.loss_scale.map(ScaleOptions::scale), OptimizerBuilder::loss_scale);
        Ok(with(builder, self.average, OptimizerBuilder::average))
    }
}

fn set_up(
    builder: OptimizerBuilder,
    group: &str,
    scales: Option<Vec<f64>>,
    [state, half_copy]: [Option<Precision>; 2],
) -> OptimizerBuilder {
    let builder = builder
        .column_scales(group, scales.unwrap_or_default())
        .state(group, state.unwrap_or_default());
    match half_copy {
        Some(precision) => builder.half_copy(group, precision),
        None => builder,
    }
}

/// One change to an optimizer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    LrFactor(f64),
    Lr(String, f64),
    Rule(String, RuleOptions),
    ColumnScales(String, Vec<f64>),
    ClipNorm(Option<f64>),
    LossScale(ScaleOptions),
    SkipNonFinite(bool),
    ZeroGradients(bool),
    Average(Option<f64>),
    AverageWarmUp(bool),
    Frozen(Vec<String>, bool),
}

impl Change {
    pub fn parse(text: &str) -> Result<Self> {
        let (setting, value) = named(text)?;
        read(&setting, json!({ &setting: value }))
    }

    pub fn apply(self, optimizer: &mut Optimizer) -> Result<()> {
        match self {
            Self::LrFactor(factor) => optimizer.set_lr_factor(factor)?,
            Self::Lr(group, lr) => optimizer.set_lr(&group, lr)?,
            Self::Rule(group, rule) => optimizer.set_rule(&group, rule.rule()?)?,
            Self::ColumnScales(group, scales) => optimizer.set_column_scales(&group, scales)?,
            Self::ClipNorm(limit) => optimizer.set_clip_norm(limit)?,
            Self::LossScale(scale) => optimizer.set_loss_scale(scale.scale())?,
            Self::SkipNonFinite(skip) => optimizer.set_skip_non_finite(skip)?,
            Self::ZeroGradients(zero) => optimizer.set_zero_gradients(zero),
            Self::Average(decay) => optimizer.set_average(decay)?,
            Self::AverageWarmUp(warm_up) => optimizer.set_average_warm_up(warm_up)?,
            Self::Frozen(tensors, frozen) => optimizer.set_frozen(tensors, frozen)?,
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ScheduleOptions {
    decay: Option<Decay>,
    steps: Option<u64>,
    warm_up: Option<u64>,
    floor: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Decay {
    Linear,
    Cosine,
}

#[wasm_bindgen(js_name = lrFactor)]
pub fn lr_factor(options: &str) -> Result<f64> {
    let (ScheduleOptions { decay, steps, warm_up, floor }, step) = parse(options)?;
    if floor.is_some_and(|floor| !(0.0..=1.0).contains(&floor)) {
        return Err(invalid("floor must be from 0 to 1"));
    }
    let schedule = match (decay, steps, floor) {
        (None, None, None) => Schedule::constant(),
        (Some(Decay::Linear), Some(steps), _) => Schedule::linear(steps),
        (Some(Decay::Cosine), Some(steps), _) => Schedule::cosine(steps),
        _ => return Err(invalid("a schedule that falls needs both decay and steps")),
    };
    Ok(with(with(schedule, warm_up, Schedule::warm_up), floor, Schedule::floor).factor(step))
}
