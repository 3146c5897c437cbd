//! A model's `cfg.json`, as sparsify and SAELens write it.

use std::str::FromStr;

use serde_json::{Map, Value};

use crate::Error;

/// Whose names and layout a model's files have. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    /// EleutherAI's sparsify's, which is for TopK models.
    Sparsify,
    /// SAELens's, which can express any model.
    SaeLens,
}

impl FromStr for ModelFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "sparsify" => Ok(Self::Sparsify),
            "saelens" => Ok(Self::SaeLens),
            _ => {
                Err(Error::setting("format", format!("must be sparsify or saelens, not {name:?}")))
            }
        }
    }
}

/// All that a `cfg.json` says of what a model computes.
#[derive(Clone, Copy)]
pub(super) struct Config {
    pub format: ModelFormat,
    pub atoms: usize,
    pub width: usize,
    /// A JumpReLU model has none.
    pub top: Option<usize>,
    pub centres_rows: bool,
    /// Whether a score is multiplied by the length of its decoder's row, and the row divided by it.
    pub scales_by_length: bool,
    /// Whether its atoms have thresholds. Without those or a `top`, it has only a ReLU.
    pub has_thresholds: bool,
    pub output_width: usize,
    /// There is none if a folder of sparsify's is too old to say.
    pub is_transcoder: Option<bool>,
    pub has_skip: bool,
}

/// The settings that change what a model computes, and the texts that they may be, besides off.
const FIXED: [(&str, &[&str]); 11] = [
    ("activation", &["topk"]),
    ("activation_fn", &["relu", "topk"]),
    ("activation_fn_str", &["relu", "topk"]),
    ("architecture", ARCHITECTURES),
    ("normalize_activations", &["none"]),
    ("reshape_activations", &["none", "hook_z"]),
    ("finetuning_scaling_factor", &[]),
    ("signed", &[]),
    ("is_transcoder", &[]),
    ("skip_connection", &[]),
    ("transcode", &[]),
];

const ARCHITECTURES: &[&str] = &[
    "standard",
    "topk",
    "jumprelu",
    "transcoder",
    "topk_transcoder",
    "jumprelu_transcoder",
    "skip_transcoder",
    "topk_skip_transcoder",
    "jumprelu_skip_transcoder",
];

/// The other numbers and switches that a sparsify folder may have, which are read or do not matter.
const KNOWN: &str = "d_in k num_latents expansion_factor apply_b_dec_to_input normalize_decoder multi_topk \
     skip_connection transcode";

/// A setting with one of these words in its name says where a model came from, or how it was trained.
const DESCRIPTIVE: &str = "alpha batch bos context created dataset epoch epochs fvu hook hookpoint \
    l0 layer layers loss lr metadata model seed step steps tokens trained training version wandb";

/// Unless it also has one of these.
const TELLING: &str = "activation bias norm normalise normalize scale scaling threshold topk";

impl Config {
    /// Or what is wrong with the file.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let file = json_object(bytes)?;
        // SAELens kept `k` and `signed` here before its version 6.
        let inner = file.get("activation_fn_kwargs").and_then(Value::as_object);
        let settings = Vec::from_iter(inner.into_iter().flatten().chain(&file));
        let get = |name: &str| settings.iter().find(|it| it.0 == name).map(|it| it.1);
        let is_lens = get("d_sae").is_some() && get("num_latents").is_none();
        let format = if is_lens { ModelFormat::SaeLens } else { ModelFormat::Sparsify };
        if let Some((name, value)) =
            settings.iter().find(|(name, value)| !format.allows(name, value))
        {
            return Err(format!("sets {name:?} to {value}, which is not supported"));
        }

        let size = |name: &str, default: Option<usize>| {
            let given = get(name).map(|value| usize::try_from(value.as_u64()?).ok());
            given.unwrap_or(default).ok_or_else(|| format!("needs a whole number for {name:?}"))
        };
        let says = |name, text: &str| get(name).is_some_and(|value| value == text);
        let width = size("d_in", None)?;
        let atoms = match format {
            ModelFormat::SaeLens => size("d_sae", None)?,
            ModelFormat::Sparsify => match size("num_latents", Some(0))? {
                0 => width.saturating_mul(size("expansion_factor", Some(32))?),
                atoms => atoms,
            },
        };
        let architecture = get("architecture").and_then(Value::as_str).unwrap_or_default();
        let is = |word| architecture.split('_').any(|own| own == word);
        let is_top_k =
            is("topk") || says("activation_fn", "topk") || says("activation_fn_str", "topk");
        let top = match format {
            _ if !is_top_k && (is("jumprelu") || is("transcoder")) => None,
            ModelFormat::Sparsify if !is("standard") => Some(size("k", Some(32))?),
            _ if is_top_k => Some(size("k", None)?),
            _ => return Err("has an \"architecture\" that is neither topk nor jumprelu".into()),
        };
        let switch = |name: &str, default| {
            let given =
                get(name).filter(|value| !value.is_null()).map_or(Some(default), Value::as_bool);
            given.ok_or_else(|| format!("needs true or false for {name:?}"))
        };
        let transcodes = is("transcoder") || switch("transcode", false)?;
        let has_skip = is("skip") || switch("skip_connection", false)?;
        // Until sparsify said so here, it centred a transcoder's rows as it does an autoencoder's.
        let centres_rows = switch("apply_b_dec_to_input", true)? && !transcodes;
        let is_known = transcodes || has_skip || is_lens || get("transcode").is_some();
        // SAELens's JumpReLU has no such setting, and ignores it.
        let scales_by_length = switch("rescale_acts_by_decoder_norm", false)? && top.is_some();
        Ok(Self {
            format,
            atoms,
            width,
            top,
            centres_rows,
            scales_by_length,
            has_thresholds: top.is_none() && is("jumprelu"),
            output_width: if is("transcoder") { size("d_out", None)? } else { width },
            is_transcoder: is_known.then_some(transcodes || has_skip),
            has_skip,
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let Self { atoms, width, top, centres_rows, output_width, has_skip, .. } = self;
        let transcodes = self.is_transcoder == Some(true);
        let (skip, transcoder) =
            (if has_skip { "_skip" } else { "" }, if transcodes { "_transcoder" } else { "" });
        let output =
            if transcodes { format!("\n  \"d_out\": {output_width},") } else { String::new() };
        let own = match self.format {
            ModelFormat::Sparsify => format!(
                r#""activation": "topk",
  "num_latents": {atoms},
  "expansion_factor": {},
  "normalize_decoder": true,
  "multi_topk": false,
  "skip_connection": {has_skip},
  "transcode": {transcodes}"#,
                atoms.div_ceil(width)
            ),
            ModelFormat::SaeLens => format!(
                r#""architecture": "{}{skip}{transcoder}",
  "d_sae": {atoms},{output}
  "apply_b_dec_to_input": {centres_rows},
  "dtype": "float32",
  "metadata": {{ "sae_lens_version": "6.0.0" }}"#,
                top.map_or("jumprelu", |_| "topk")
            ),
        };
        let top = top.map_or(String::new(), |top| format!("\"k\": {top},\n  "));
        format!("{{\n  \"d_in\": {width},\n  {top}{own}\n}}\n").into_bytes()
    }
}

impl ModelFormat {
    fn allows(self, name: &str, value: &Value) -> bool {
        let is_off = value.is_null() || value == false;
        let is_among = |list: &str, word| list.split(' ').any(|known| known == word);
        if self == Self::Sparsify && is_among(KNOWN, name) {
            return true;
        }
        if let Some((_, texts)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
            return is_off || value.as_str().is_some_and(|text| texts.contains(&text));
        }
        // SAELens keeps dozens of its trainer's settings here, and itself reads none but those above.
        // Elsewhere, a number or a switch that is unknown and on may well change the mathematics.
        let has_word = |list| name.split('_').any(|word| is_among(list, word));
        let is_text = !(value.is_number() || value.is_boolean());
        self == Self::SaeLens
            || is_off
            || ((is_text || has_word(DESCRIPTIVE)) && !has_word(TELLING))
    }
}

/// A file's keys, or what is wrong with it.
pub(super) fn json_object(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|cause| format!("is damaged: {cause}"))
}
