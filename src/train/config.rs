//! A model's `cfg.json`, as sparsify and SAELens write it.

use serde_json::{Map, Value, json};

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
}

/// The settings that change what a model computes, and the texts that they may be, besides off.
const FIXED: [(&str, &[&str]); 11] = [
    ("activation", &["topk"]),
    ("activation_fn", &["relu", "topk"]),
    ("activation_fn_str", &["relu", "topk"]),
    ("architecture", &["topk", "jumprelu", "standard"]),
    ("normalize_activations", &["none"]),
    ("reshape_activations", &["none", "hook_z"]),
    ("rescale_acts_by_decoder_norm", &[]),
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

impl Config {
    /// Or what is wrong with the file.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut settings: Map<String, Value> =
            serde_json::from_slice(bytes).map_err(|cause| format!("is damaged: {cause}"))?;
        // SAELens kept `k` and `signed` here before its version 6.
        if let Some(Value::Object(inner)) = settings.remove("activation_fn_kwargs") {
            settings.extend(inner);
        }
        let is_lens = settings.contains_key("d_sae") && !settings.contains_key("num_latents");
        let maker = if is_lens { Maker::SaeLens } else { Maker::Sparsify };
        if let Some((name, value)) =
            settings.iter().find(|(name, value)| !maker.allows(name, value))
        {
            return Err(format!("sets {name:?} to {value}, which is not supported"));
        }

        let size = |name: &str, default: Option<usize>| {
            let given = settings.get(name).map(|value| usize::try_from(value.as_u64()?).ok());
            given.unwrap_or(default).ok_or_else(|| format!("needs a whole number for {name:?}"))
        };
        let says = |name, text: &str| settings.get(name).is_some_and(|value| value == text);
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
        let centres_rows = settings.get("apply_b_dec_to_input").map_or(Some(true), Value::as_bool);
        let centres_rows =
            centres_rows.ok_or("needs true or false for \"apply_b_dec_to_input\"")?;
        Ok(Self { maker, atoms, width, top, centres_rows })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let Self { atoms, width, top, centres_rows, .. } = self;
        let mut settings = match self.maker {
            Maker::Sparsify => json!({
                "activation": "topk", "num_latents": atoms, "expansion_factor": atoms.div_ceil(width),
                "normalize_decoder": true, "multi_topk": false, "skip_connection": false,
                "transcode": false,
            }),
            Maker::SaeLens => json!({
                "architecture": top.map_or("jumprelu", |_| "topk"), "d_sae": atoms,
                "apply_b_dec_to_input": centres_rows, "dtype": "float32",
                "metadata": { "sae_lens_version": "6.0.0" },
            }),
        };
        settings["d_in"] = width.into();
        if let Some(top) = top {
            settings["k"] = top.into();
        }
        format!("{settings:#}\n").into_bytes()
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
        self == Self::SaeLens
            || is_off
            || !(value.is_number() || value.is_boolean())
            || is_among(KNOWN, name)
            || name.split('_').any(|word| is_among(DESCRIPTIVE, word))
    }
}
