//! A model's `cfg.json`, as sparsify and SAELens write it.

use serde_json::{Map, Value};

/// Whose names and layout a model's weights have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Maker {
    Sparsify,
    SaeLens,
}

/// All that a `cfg.json` says of what a model computes.
#[derive(Clone, Copy)]
pub(super) struct Config {
    pub maker: Maker,
    pub atoms: usize,
    pub width: usize,
    /// A JumpReLU model has none.
    pub top: Option<usize>,
    pub centres_rows: bool,
    /// Whether a score is multiplied by the length of its decoder's row, and the row divided by it.
    pub scales_by_length: bool,
}

/// The settings that change what a model computes, and the texts that they may be, besides off.
const FIXED: [(&str, &[&str]); 10] = [
    ("activation", &["topk"]),
    ("activation_fn", &["relu", "topk"]),
    ("activation_fn_str", &["relu", "topk"]),
    ("architecture", &["topk", "jumprelu", "standard"]),
    ("normalize_activations", &["none"]),
    ("reshape_activations", &["none", "hook_z"]),
    ("finetuning_scaling_factor", &[]),
    ("signed", &[]),
    ("skip_connection", &[]),
    ("transcode", &[]),
];

/// The other numbers and switches that a sparsify folder may have, which are read or do not matter.
const KNOWN: &str =
    "d_in k num_latents expansion_factor apply_b_dec_to_input normalize_decoder multi_topk";

/// A setting with one of these words in its name says where a model came from, or how it was trained.
const DESCRIPTIVE: &str = "alpha batch bos context created dataset epoch epochs fvu hook hookpoint \
    l0 layer layers loss lr metadata model seed step steps tokens trained training version wandb";

/// Unless it also has one of these.
const TELLING: &str = "activation bias norm normalise normalize scale scaling threshold topk";

impl Config {
    /// Or what is wrong with the file.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file: Map<String, Value> =
            serde_json::from_slice(bytes).map_err(|cause| format!("is damaged: {cause}"))?;
        // SAELens kept `k` and `signed` here before its version 6.
        let inner = file.get("activation_fn_kwargs").and_then(Value::as_object);
        let settings = Vec::from_iter(inner.into_iter().flatten().chain(&file));
        let get = |name: &str| settings.iter().find(|it| it.0 == name).map(|it| it.1);
        let is_lens = get("d_sae").is_some() && get("num_latents").is_none();
        let maker = if is_lens { Maker::SaeLens } else { Maker::Sparsify };
        if let Some((name, value)) =
            settings.iter().find(|(name, value)| !maker.allows(name, value))
        {
            return Err(format!("sets {name:?} to {value}, which is not supported"));
        }

        let size = |name: &str, default: Option<usize>| {
            let given = get(name).map(|value| usize::try_from(value.as_u64()?).ok());
            given.unwrap_or(default).ok_or_else(|| format!("needs a whole number for {name:?}"))
        };
        let says = |name, text: &str| get(name).is_some_and(|value| value == text);
        let width = size("d_in", None)?;
        let atoms = match maker {
            Maker::SaeLens => size("d_sae", None)?,
            Maker::Sparsify => match size("num_latents", Some(0))? {
                0 => width.saturating_mul(size("expansion_factor", Some(32))?),
                atoms => atoms,
            },
        };
        let is_top_k = ["architecture", "activation_fn", "activation_fn_str"]
            .into_iter()
            .any(|name| says(name, "topk"));
        let top = match maker {
            _ if !is_top_k && says("architecture", "jumprelu") => None,
            Maker::Sparsify if !says("architecture", "standard") => Some(size("k", Some(32))?),
            _ if is_top_k => Some(size("k", None)?),
            _ => return Err("has an \"architecture\" that is neither topk nor jumprelu".into()),
        };
        let switch = |name: &str, default| {
            let given =
                get(name).filter(|value| !value.is_null()).map_or(Some(default), Value::as_bool);
            given.ok_or_else(|| format!("needs true or false for {name:?}"))
        };
        let centres_rows = switch("apply_b_dec_to_input", true)?;
        // SAELens's JumpReLU has no such setting, and ignores it.
        let scales_by_length = switch("rescale_acts_by_decoder_norm", false)? && top.is_some();
        Ok(Self { maker, atoms, width, top, centres_rows, scales_by_length })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let Self { atoms, width, top, centres_rows, .. } = self;
        let own = match self.maker {
            Maker::Sparsify => format!(
                r#""activation": "topk",
  "num_latents": {atoms},
  "expansion_factor": {},
  "normalize_decoder": true,
  "multi_topk": false,
  "skip_connection": false,
  "transcode": false"#,
                atoms.div_ceil(width)
            ),
            Maker::SaeLens => format!(
                r#""architecture": "{}",
  "d_sae": {atoms},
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

impl Maker {
    fn allows(self, name: &str, value: &Value) -> bool {
        let is_off = value.is_null() || value == false;
        if let Some((_, texts)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
            return is_off || value.as_str().is_some_and(|text| texts.contains(&text));
        }
        // SAELens keeps dozens of its trainer's settings here, and itself reads none but those above.
        // Elsewhere, a number or a switch that is unknown and on may well change the mathematics.
        let is_among = |list: &str, word| list.split(' ').any(|known| known == word);
        let has_word = |list| name.split('_').any(|word| is_among(list, word));
        let is_text = !(value.is_number() || value.is_boolean());
        self == Self::SaeLens
            || is_off
            || is_among(KNOWN, name)
            || ((is_text || has_word(DESCRIPTIVE)) && !has_word(TELLING))
    }
}
