//! A model's files, as sparsify, SAELens and Gemma Scope keep them.

use std::borrow::Cow;
#[cfg(not(target_family = "wasm"))]
use std::path::Path;

use safetensors::Dtype;

use super::{
    Autoencoder, DECODER, DECODER_BIAS, ENCODER, ENCODER_BIAS,
    config::{Config, Maker},
    model::{require_finite, require_top},
    vectors::{length, normalise},
};
use crate::{
    Error, Result,
    io::{ArrayFile, Outline, little_endian},
    memory::{split, zeroed},
};

const CONFIG: &str = "cfg.json";
/// Gemma Scope's only file, which has SAELens's tensors.
#[cfg(not(target_family = "wasm"))]
const PARAMS: &str = "params.npz";
/// SAELens's encoder, which has an atom to a column.
const COLUMNS: &str = "W_enc";
const THRESHOLDS: &str = "threshold";

/// A stored tensor's name, its shape, and its place in `LAYERS`. The thresholds come after those.
type Stored = (&'static str, Vec<usize>, usize);

impl Config {
    fn of(model: &Autoencoder) -> Self {
        let (top, centres_rows) =
            (model.thresholds.is_none().then_some(model.top), model.centres_rows);
        let maker = if top.is_some() && centres_rows { Maker::Sparsify } else { Maker::SaeLens };
        Self {
            maker,
            atoms: model.atoms(),
            width: model.width(),
            top,
            centres_rows,
            scales_by_length: false,
        }
    }

    fn weights_file(&self) -> &'static str {
        match self.maker {
            Maker::Sparsify => "sae.safetensors",
            Maker::SaeLens => "sae_weights.safetensors",
        }
    }

    /// In the order of their names, as a file has them.
    fn tensors(&self) -> Vec<Stored> {
        let Self { atoms, width, .. } = *self;
        let [decoder, decoder_bias] =
            [(DECODER, vec![atoms, width], 2), (DECODER_BIAS, vec![width], 3)];
        let mut tensors = Vec::from(match self.maker {
            Maker::Sparsify => [
                decoder,
                decoder_bias,
                (ENCODER_BIAS, vec![atoms], 1),
                (ENCODER, vec![atoms, width], 0),
            ],
            Maker::SaeLens => {
                [decoder, (COLUMNS, vec![width, atoms], 0), decoder_bias, ("b_enc", vec![atoms], 1)]
            }
        });
        tensors.extend(self.top.is_none().then(|| (THRESHOLDS, vec![atoms], 4)));
        tensors
    }

    /// The header of the weights' file.
    fn header(&self) -> Result<Vec<u8>> {
        let tensors = self.tensors();
        let tensors = tensors.iter().map(|(name, shape, _)| (*name, Dtype::F32, &shape[..]));
        Ok(Outline::new(&Vec::from_iter(tensors), ("format", "pt"))?.header)
    }
}

impl Autoencoder {
    /// Reads a folder that wgfuse, sparsify or SAELens wrote; or Gemma Scope's `params.npz`, by its own
    /// name or its folder's.
    ///
    /// # Errors
    /// [`Error::Io`], and as [`Self::from_files`].
    #[cfg(not(target_family = "wasm"))]
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let (folder, path) = (folder.as_ref(), folder.as_ref().join(CONFIG));
        let open = |path: &Path| ArrayFile::on_disk(path, &crate::io::Spill::default());
        let params = [folder.to_owned(), folder.join(PARAMS)].into_iter().find(|it| it.is_file());
        if let Some(params) = params.filter(|_| !path.exists()) {
            return Self::read_gemma_scope(&open(&params)?);
        }
        let origin = format!("{path:?}");
        let config = std::fs::read(&path).map_err(|cause| Error::Io { path, cause })?;
        let config = Config::parse(&config).map_err(|problem| Error::Format { origin, problem })?;
        Self::read(config, &open(&folder.join(config.weights_file()))?)
    }

    #[cfg(not(target_family = "wasm"))]
    fn read_gemma_scope(file: &ArrayFile) -> Result<Self> {
        let is_archive = file.holds(THRESHOLDS) && file.is_archive();
        let shape = is_archive.then(|| file.get(Some(DECODER))).transpose()?.map(|it| it.shape());
        let Some(&[atoms, width]) = shape else {
            return Err(
                file.refuse(format!("is not Gemma Scope's {PARAMS}: name a model's folder"))
            );
        };
        Self::read(
            Config {
                maker: Maker::SaeLens,
                atoms,
                width,
                top: None,
                centres_rows: false,
                scales_by_length: false,
            },
            file,
        )
    }

    /// Takes the bytes of `cfg.json`, and of sparsify's `sae.safetensors` or SAELens's
    /// `sae_weights.safetensors`.
    ///
    /// # Errors
    /// [`Error::Format`] if they are damaged or disagree, or naming a setting that is unsupported.
    pub fn from_files(config: &[u8], weights: impl Into<Vec<u8>>) -> Result<Self> {
        let config = Config::parse(config);
        let config = config.map_err(|problem| Error::Format { origin: CONFIG.into(), problem })?;
        Self::read(config, &ArrayFile::from_safetensors(config.weights_file(), weights.into())?)
    }

    fn read(config: Config, file: &ArrayFile) -> Result<Self> {
        let (tensors, refuse) = (config.tensors(), |error: Error| file.refuse(error.to_string()));
        // Older versions of SAELens save a factor for each atom, which is 1 unless it was fine-tuned.
        let is_idle = |name| {
            let ones = |values: Cow<'_, [f32]>| values.iter().all(|&x| x == 1.0);
            name == "scaling_factor"
                && file.get(Some(name)).and_then(|it| it.to_f32()).is_ok_and(ones)
        };
        let is_known = |name| tensors.iter().any(|tensor| tensor.0 == name) || is_idle(name);
        if let Some(name) = file.names().find(|&name| !is_known(name)) {
            return Err(file.refuse(format!("holds {name:?}, which is not supported")));
        }

        let mut read: [Vec<f32>; 5] = Default::default();
        for (name, shape, place) in tensors {
            let array = file.get(Some(name))?;
            if array.shape() != shape || config.width == 0 {
                return Err(file.refuse(format!(
                    "has {name:?} of shape {:?}, where the model's sizes call for {shape:?}",
                    array.shape()
                )));
            }
            let values = array.to_f32()?;
            require_finite(name, &values).map_err(refuse)?;
            read[place] =
                if name == COLUMNS { transposed(&values, config.width)? } else { values.into() };
        }
        let top = config.top.unwrap_or(config.atoms);
        require_top(top, config.atoms).map_err(refuse)?;
        let [mut layers @ .., thresholds] = read;
        if config.scales_by_length {
            move_lengths_to_encoder(&mut layers);
        }
        let thresholds = config.top.is_none().then_some(thresholds);
        Ok(Self { top, layers, thresholds, centres_rows: config.centres_rows })
    }

    /// The names and bytes of its two files. They are sparsify's or, for a model that sparsify cannot
    /// express, SAELens's.
    ///
    /// # Errors
    /// [`Error::Limit`] if they cannot be laid out; [`Error::OutOfMemory`].
    pub fn to_files(&self) -> Result<[(&'static str, Vec<u8>); 2]> {
        let config = Config::of(self);
        let mut weights = config.header()?;
        let numbers = self.layers.iter().chain(&self.thresholds).map(Vec::len);
        weights.reserve_exact(4 * numbers.sum::<usize>());
        self.write_data(&mut |bytes| {
            weights.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok([(CONFIG, config.to_bytes()), (config.weights_file(), weights)])
    }

    fn write_data(&self, append: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        Config::of(self).tensors().into_iter().try_for_each(|(name, _, place)| {
            let values =
                self.layers.get(place).or(self.thresholds.as_ref()).map_or(&[][..], |it| it);
            let values: Cow<'_, _> = if name == COLUMNS {
                transposed(values, self.atoms())?.into()
            } else {
                values.into()
            };
            append(&little_endian(bytemuck::cast_slice(&values)))
        })
    }

    /// Writes [its two files](Self::to_files) into a folder, which is made if need be. Each is
    /// replaced atomically.
    ///
    /// # Errors
    /// [`Error::Io`]; [`Error::OutOfMemory`].
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        save(folder.as_ref(), Config::of(self), |file| {
            self.write_data(&mut |bytes| file.append(bytes))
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
    pub fn save_autoencoder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (layers, backend) = (self.layer_views(), self.params.engine().as_backend());
        let (atoms, width, top) = (self.atoms(), self.width(), Some(self.top()));
        let config = Config {
            maker: Maker::Sparsify,
            atoms,
            width,
            top,
            centres_rows: true,
            scales_by_length: false,
        };
        let views = Vec::from_iter(config.tensors().into_iter().map(|(.., place)| layers[place]));
        save(folder.as_ref(), config, |file| {
            backend
                .read_in_batches(&views.concat())
                .try_for_each(|words| file.append(&little_endian(&words?)))
        })
    }
}

#[cfg(not(target_family = "wasm"))]
fn save(
    folder: &Path,
    config: Config,
    append_data: impl FnOnce(&mut crate::io::AtomicFile) -> Result<()>,
) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|cause| Error::Io { path: folder.into(), cause })?;
    let start = |name, bytes: &[u8]| {
        let mut file = crate::io::AtomicFile::create(folder.join(name))?;
        file.append(bytes).map(|()| file)
    };
    let settings = start(CONFIG, &config.to_bytes())?;
    let mut weights = start(config.weights_file(), &config.header()?)?;
    append_data(&mut weights)?;
    // This is the one more likely to fail, which then leaves the old pair as it was.
    weights.commit()?;
    settings.commit()
}

fn move_lengths_to_encoder([encoder, biases, decoder, decoder_bias]: &mut [Vec<f32>; 4]) {
    let rows = encoder.chunks_mut(decoder_bias.len()).zip(decoder.chunks_mut(decoder_bias.len()));
    for ((encoder, atom), bias) in rows.zip(biases) {
        let length = length(atom) as f32;
        encoder.iter_mut().chain([bias]).for_each(|x| *x *= length);
        normalise(atom);
    }
}

/// The columns of a matrix of so many rows, one after another.
fn transposed(values: &[f32], rows: usize) -> Result<Vec<f32>> {
    /// The rows that are read side by side, to fill a cache line with each column's part.
    const BAND: usize = 16;
    let (columns, mut turned) = (values.len() / rows, zeroed(values.len())?);
    for band in split(0..rows, BAND) {
        for (column, to) in turned.chunks_mut(rows).enumerate() {
            band.clone().for_each(|row| to[row] = values[row * columns + column]);
        }
    }
    Ok(turned)
}
