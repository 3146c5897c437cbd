//! Gemma Scope's models, whose sizes are only in their tensors.

use serde_json::Value;

use super::{
    Autoencoder, DECODER,
    config::{Config, ModelFormat, json_object},
};
use crate::{Error, Result, io::ArrayFile};

pub(super) const SETTINGS: &str = "config.json";
pub(super) const PARAMS: &str = "params.safetensors";
const SKIP: &str = "affine_skip_connection";

impl Autoencoder {
    /// Takes the bytes of Gemma Scope 2's `params.safetensors`, and of its `config.json` if it has one.
    /// Without that, a transcoder may look like an autoencoder: [say that it is one](Self::into_transcoder).
    ///
    /// # Errors
    /// As [`Self::from_files`].
    pub fn from_gemma_scope(config: Option<&[u8]>, params: impl Into<Vec<u8>>) -> Result<Self> {
        let file = ArrayFile::from_safetensors(PARAMS, params.into())?;
        Self::read_gemma_scope(&file, config.map(|bytes| (SETTINGS.into(), bytes)))
    }

    /// Either generation's file, with what messages call its settings and their bytes.
    pub(super) fn read_gemma_scope(
        file: &ArrayFile,
        settings: Option<(String, &[u8])>,
    ) -> Result<Self> {
        let [transcodes, skips] = settings.map_or(Ok([false; 2]), |(origin, bytes)| {
            kind(bytes).map_err(|problem| Error::Format { origin, problem })
        })?;
        let [encoder, decoder] =
            if file.holds("w_enc") { ["w_enc", "w_dec"] } else { ["W_enc", DECODER] };
        let shape = |name| file.get(Some(name)).map(|array| array.shape());
        let (&[width, atoms], &[_, output_width]) = (shape(encoder)?, shape(decoder)?) else {
            return Err(file.refuse(
                "has more than one encoder or decoder: cross-layer models are not supported",
            ));
        };

        let has_skip = skips || file.holds(SKIP);
        let config = Config {
            format: ModelFormat::SaeLens,
            top: None,
            centres_rows: false,
            has_thresholds: true,
            output_width,
            is_transcoder: Some(transcodes || has_skip || output_width != width),
            has_skip,
            ..Config::top_k([atoms, width, atoms])
        };
        let mut tensors = config.tensors();
        for tensor in &mut tensors {
            match tensor.name {
                "W_enc" => tensor.name = encoder,
                DECODER => tensor.name = decoder,
                "W_skip" => {
                    (tensor.name, tensor.shape, tensor.is_turned) =
                        (SKIP, vec![width, output_width], true)
                }
                _ => {}
            }
        }
        Self::read(config, tensors, file)
    }
}

/// Whether its settings say that a model is a transcoder, and that it has a skip connection.
fn kind(bytes: &[u8]) -> Result<[bool; 2], String> {
    let settings = json_object(bytes)?;
    let text = |name| settings.get(name).and_then(Value::as_str);
    if let Some(other) = text("architecture").filter(|&name| name != "jump_relu") {
        return Err(format!("sets \"architecture\" to {other:?}, which is not supported"));
    }
    let points = text("hf_hook_point_in").zip(text("hf_hook_point_out"));
    let transcodes =
        text("type") == Some("transcoder") || points.is_some_and(|(from, to)| from != to);
    Ok([transcodes, settings.get("affine_connection").is_some_and(|value| value == true)])
}
