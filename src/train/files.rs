//! A model as EleutherAI's sparsify keeps it: `cfg.json` and `sae.safetensors`, in one folder.

use std::borrow::Cow;

use safetensors::Dtype;
use serde_json::{Map, Value, json};

use super::{Autoencoder, DECODER, DECODER_BIAS, ENCODER, ENCODER_BIAS, LAYERS};
use crate::{
    Error, Result,
    io::{ArrayFile, Outline, little_endian},
};

const CONFIG: &str = "cfg.json";
const WEIGHTS: &str = "sae.safetensors";
/// The order of `LAYERS` in that file, which is by name.
const STORED: [usize; 4] = [2, 3, 1, 0];

/// The settings that change what a model computes, at the only values that this one has.
fn fixed_settings() -> [(&'static str, Value); 4] {
    [
        ("activation", json!("topk")),
        ("transcode", json!(false)),
        ("skip_connection", json!(false)),
        ("signed", json!(false)),
    ]
}

/// The sizes, and the settings that only concern training.
const OTHER_SETTINGS: [&str; 6] =
    ["d_in", "k", "num_latents", "expansion_factor", "normalize_decoder", "multi_topk"];

impl Autoencoder {
    /// Reads a folder that wgfuse or sparsify wrote.
    ///
    /// # Errors
    /// [`Error::Io`], and as [`Self::from_files`].
    #[cfg(not(target_family = "wasm"))]
    pub fn open(folder: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = folder.as_ref().join(CONFIG);
        let origin = format!("{path:?}");
        let config = std::fs::read(&path).map_err(|cause| Error::Io { path, cause })?;
        let sizes = parse(&config).map_err(|problem| Error::Format { origin, problem })?;
        Self::read(sizes, &ArrayFile::open(folder.as_ref().join(WEIGHTS))?)
    }

    /// Takes the bytes of `cfg.json` and of `sae.safetensors`.
    ///
    /// # Errors
    /// [`Error::Format`] if they are damaged or disagree, or naming a setting that is unsupported.
    pub fn from_files(config: &[u8], weights: impl Into<Vec<u8>>) -> Result<Self> {
        let sizes =
            parse(config).map_err(|problem| Error::Format { origin: CONFIG.into(), problem })?;
        Self::read(sizes, &ArrayFile::from_safetensors(WEIGHTS, weights.into())?)
    }

    fn read([atoms, width, top]: [usize; 3], file: &ArrayFile) -> Result<Self> {
        if let Some(name) = file.names().find(|name| !LAYERS.contains(name)) {
            return Err(file.refuse(format!("holds {name:?}, which is not supported")));
        }
        let get = |name: &str, shape: &[usize]| match file.get(Some(name))? {
            array if array.shape() == shape => Ok(array),
            array => Err(file.refuse(format!(
                "has {name:?} of shape {:?}, where {CONFIG} calls for {shape:?}",
                array.shape()
            ))),
        };
        let model = Self::new(
            top,
            get(ENCODER, &[atoms, width])?.matrix()?,
            &get(ENCODER_BIAS, &[atoms])?.to_f32()?,
            get(DECODER, &[atoms, width])?.matrix()?,
            &get(DECODER_BIAS, &[width])?.to_f32()?,
        );
        model.map_err(|error| file.refuse(error.to_string()))
    }

    /// The names and bytes of its two files.
    ///
    /// # Errors
    /// [`Error::Limit`] if they cannot be laid out.
    pub fn to_files(&self) -> Result<[(&'static str, Vec<u8>); 2]> {
        let [config, mut weights] = beginnings([self.atoms(), self.width(), self.top])?;
        weights.reserve_exact(4 * self.layers.iter().map(Vec::len).sum::<usize>());
        self.stored().for_each(|bytes| weights.extend_from_slice(&bytes));
        Ok([(CONFIG, config), (WEIGHTS, weights)])
    }

    fn stored(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        STORED.iter().map(|&layer| little_endian(bytemuck::cast_slice(&self.layers[layer])))
    }

    /// Writes its two files into a folder, which is made if need be. Each is replaced atomically.
    ///
    /// # Errors
    /// [`Error::Io`].
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, folder: impl AsRef<std::path::Path>) -> Result<()> {
        save(folder.as_ref(), [self.atoms(), self.width(), self.top], |file| {
            self.stored().try_for_each(|bytes| file.append(&bytes))
        })
    }
}

#[cfg(not(target_family = "wasm"))]
impl super::Trainer {
    /// Writes the model as [`Autoencoder::save`] does, a part at a time, so that it takes only a few
    /// megabytes.
    ///
    /// # Errors
    /// [`Error::Io`] or [`Error::Device`].
    pub fn save_autoencoder(&self, folder: impl AsRef<std::path::Path>) -> Result<()> {
        let (layers, backend) = (self.layer_views(), self.params.engine().as_backend());
        let views = STORED.map(|layer| layers[layer]).concat();
        save(folder.as_ref(), [self.atoms(), self.width(), self.top()], |file| {
            backend
                .read_in_batches(&views)
                .try_for_each(|words| file.append(&little_endian(&words?)))
        })
    }
}

/// For K, P and s: all of the configuration, and the header of the weights.
fn beginnings([atoms, width, top]: [usize; 3]) -> Result<[Vec<u8>; 2]> {
    let config = json!({
        "activation": "topk", "d_in": width, "k": top, "num_latents": atoms,
        "expansion_factor": atoms.div_ceil(width), "normalize_decoder": true,
        "multi_topk": false, "skip_connection": false, "transcode": false,
    });
    let shapes: [&[usize]; 4] = [&[atoms, width], &[atoms], &[atoms, width], &[width]];
    let tensors = STORED.map(|layer| (LAYERS[layer], Dtype::F32, shapes[layer]));
    Ok([format!("{config:#}\n").into_bytes(), Outline::new(&tensors, ("format", "pt"))?.header])
}

#[cfg(not(target_family = "wasm"))]
fn save(
    folder: &std::path::Path,
    sizes: [usize; 3],
    append_data: impl FnOnce(&mut crate::io::AtomicFile) -> Result<()>,
) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|cause| Error::Io { path: folder.into(), cause })?;
    let start = |name, bytes: &[u8]| {
        let mut file = crate::io::AtomicFile::create(folder.join(name))?;
        file.append(bytes).map(|()| file)
    };
    let [config, header] = beginnings(sizes)?;
    let (config, mut weights) = (start(CONFIG, &config)?, start(WEIGHTS, &header)?);
    append_data(&mut weights)?;
    // This is the one more likely to fail, which then leaves the old pair as it was.
    weights.commit()?;
    config.commit()
}

/// K, P and s; or what is wrong with the file.
fn parse(config: &[u8]) -> Result<[usize; 3], String> {
    let config: Map<String, Value> =
        serde_json::from_slice(config).map_err(|cause| format!("is damaged: {cause}"))?;
    let fixed = fixed_settings();
    for (name, value) in &config {
        // A setting that is unknown here is taken to do nothing only if it is off.
        let supported = match fixed.iter().find(|(known, _)| known == name) {
            Some((_, only)) => value == only,
            None => OTHER_SETTINGS.contains(&name.as_str()) || value.is_null() || value == false,
        };
        if !supported {
            return Err(format!("sets {name:?} to {value}, which is not supported"));
        }
    }
    let size = |name: &str, default: Option<usize>| {
        let given = config.get(name).map(|value| usize::try_from(value.as_u64()?).ok());
        given.unwrap_or(default).ok_or_else(|| format!("needs a whole number for {name:?}"))
    };
    let width = size("d_in", None)?;
    let atoms = match size("num_latents", Some(0))? {
        0 => width.saturating_mul(size("expansion_factor", Some(32))?),
        atoms => atoms,
    };
    Ok([atoms, width, size("k", Some(32))?])
}
