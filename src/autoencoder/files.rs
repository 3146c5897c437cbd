//! A model's two files, as sparsify and SAELens keep them.

use std::borrow::Cow;

use safetensors::Dtype;

use super::{
    Autoencoder, DECODER, DECODER_BIAS, ENCODER, ENCODER_BIAS,
    config::{Config, ModelFormat},
    model::{require_finite, require_top},
    vectors::{length, normalise},
};
use crate::{
    Error, Result,
    io::{ArrayFile, Outline, little_endian},
    memory::{split, zeroed},
};

pub(super) const CONFIG: &str = "cfg.json";

/// A tensor in a file.
pub(super) struct Stored {
    pub name: &'static str,
    pub shape: Vec<usize>,
    /// Its place in `LAYERS`. The thresholds come after those, and then the skip connection.
    pub place: usize,
    /// Whether the file has its transpose.
    pub is_turned: bool,
}

impl Config {
    /// In this format or, given none, in sparsify's if that can express the model.
    pub fn of(model: &Autoencoder, format: Option<ModelFormat>) -> Result<Self> {
        let (width, output_width) = (model.width(), model.output_width());
        let top = model.thresholds.is_none().then_some(model.top);
        let lack = match () {
            () if top.is_none() => Some("JumpReLU models"),
            () if output_width != width => Some("transcoders to another width"),
            () if !model.centres_rows && !model.is_transcoder => {
                Some("autoencoders that do not subtract b_dec")
            }
            () => None,
        };
        let format = match (format, lack) {
            (Some(ModelFormat::Sparsify), Some(lack)) => {
                return Err(Error::setting(
                    "format",
                    format!("must be saelens: sparsify has no {lack}"),
                ));
            }
            (Some(format), _) => format,
            (None, Some(_)) => ModelFormat::SaeLens,
            (None, None) => ModelFormat::Sparsify,
        };
        Ok(Self {
            format,
            top,
            centres_rows: model.centres_rows,
            has_thresholds: top.is_none(),
            output_width,
            is_transcoder: Some(model.is_transcoder),
            has_skip: model.skip.is_some(),
            ..Self::top_k([model.atoms(), width, model.top])
        })
    }

    /// That of a trainer's TopK model, for K, P and s.
    pub fn top_k([atoms, width, top]: [usize; 3]) -> Self {
        Self {
            format: ModelFormat::Sparsify,
            atoms,
            width,
            top: Some(top),
            centres_rows: true,
            scales_by_length: false,
            has_thresholds: false,
            output_width: width,
            is_transcoder: Some(false),
            has_skip: false,
        }
    }

    pub fn weights_file(&self) -> &'static str {
        match self.format {
            ModelFormat::Sparsify => "sae.safetensors",
            ModelFormat::SaeLens => "sae_weights.safetensors",
        }
    }

    /// In the order of their names, as a file has them.
    pub fn tensors(&self) -> Vec<Stored> {
        let Self { atoms, width, output_width: output, .. } = *self;
        let is_lens = self.format == ModelFormat::SaeLens;
        let all: [(_, _, &[usize], _); 8] = [
            (true, DECODER, &[atoms, output], 2),
            (is_lens, "W_enc", &[width, atoms], 0),
            (self.has_skip, "W_skip", &[output, width], 5),
            (true, DECODER_BIAS, &[output], 3),
            (is_lens, "b_enc", &[atoms], 1),
            (!is_lens, ENCODER_BIAS, &[atoms], 1),
            (!is_lens, ENCODER, &[atoms, width], 0),
            (self.has_thresholds, "threshold", &[atoms], 4),
        ];
        let held = all.into_iter().filter(|&(is_held, ..)| is_held);
        let stored = |(_, name, shape, place): (_, _, &[usize], _)| Stored {
            name,
            shape: shape.into(),
            place,
            is_turned: is_lens && place == 0,
        };
        held.map(stored).collect()
    }

    /// The header of the weights' file.
    pub fn header(&self) -> Result<Vec<u8>> {
        let tensors = self.tensors();
        let tensors = tensors.iter().map(|tensor| (tensor.name, Dtype::F32, &tensor.shape[..]));
        Ok(Outline::new(&Vec::from_iter(tensors), ("format", "pt"))?.header)
    }
}

impl Autoencoder {
    /// Takes the bytes of `cfg.json`, and of sparsify's `sae.safetensors` or SAELens's
    /// `sae_weights.safetensors`.
    ///
    /// # Errors
    /// [`Error::Format`] if they are damaged or disagree, or naming a setting that is unsupported.
    pub fn from_files(config: &[u8], weights: impl Into<Vec<u8>>) -> Result<Self> {
        let config = Config::parse(config);
        let config = config.map_err(|problem| Error::Format { origin: CONFIG.into(), problem })?;
        let file = ArrayFile::from_safetensors(config.weights_file(), weights.into())?;
        Self::read(config, config.tensors(), &file)
    }

    pub(super) fn read(config: Config, tensors: Vec<Stored>, file: &ArrayFile) -> Result<Self> {
        let refuse = |error: Error| file.refuse(error.to_string());
        // Older versions of SAELens save a factor for each atom, which is 1 unless it was fine-tuned.
        let is_idle = |name| {
            let ones = |values: Cow<'_, [f32]>| values.iter().all(|&x| x == 1.0);
            name == "scaling_factor"
                && file.get(Some(name)).and_then(|it| it.to_f32()).is_ok_and(ones)
        };
        let is_known = |name| tensors.iter().any(|tensor| tensor.name == name) || is_idle(name);
        if let Some(name) = file.names().find(|&name| !is_known(name)) {
            return Err(file.refuse(format!("holds {name:?}, which is not supported")));
        }

        let mut read: [Vec<f32>; 6] = Default::default();
        for Stored { name, shape, place, is_turned } in tensors {
            let array = file.get(Some(name))?;
            if array.shape() != shape || config.width == 0 || config.output_width == 0 {
                return Err(file.refuse(format!(
                    "has {name:?} of shape {:?}, where the model's sizes call for {shape:?}",
                    array.shape()
                )));
            }
            let values = array.to_f32()?;
            require_finite(name, &values).map_err(refuse)?;
            read[place] = if is_turned { transposed(&values, shape[0])? } else { values.into() };
        }
        let top = config.top.unwrap_or(config.atoms);
        require_top(top, config.atoms).map_err(refuse)?;
        let [mut layers @ .., mut thresholds, skip] = read;
        if config.scales_by_length {
            move_lengths_to_encoder(&mut layers, config.width);
        }
        // A plain ReLU's are all 0.
        thresholds.resize(config.atoms, 0.0);
        let model = Self {
            thresholds: config.top.is_none().then_some(thresholds),
            centres_rows: config.centres_rows,
            skip: config.has_skip.then_some(skip),
            ..Self::top_k(top, layers)
        };
        Ok(if config.is_transcoder == Some(true) { model.into_transcoder() } else { model })
    }

    /// The names and bytes of its two files. They are sparsify's or, for a model that sparsify cannot
    /// express, SAELens's.
    ///
    /// # Errors
    /// [`Error::Limit`] if they cannot be laid out; [`Error::OutOfMemory`].
    pub fn to_files(&self) -> Result<[(&'static str, Vec<u8>); 2]> {
        self.files(Config::of(self, None)?)
    }

    /// The same, in the format that you name.
    ///
    /// # Errors
    /// As there, and [`Error::Setting`] if the format cannot express the model.
    pub fn to_files_as(&self, format: ModelFormat) -> Result<[(&'static str, Vec<u8>); 2]> {
        self.files(Config::of(self, Some(format))?)
    }

    fn files(&self, config: Config) -> Result<[(&'static str, Vec<u8>); 2]> {
        let mut weights = config.header()?;
        let numbers = self.layers.iter().chain(&self.thresholds).chain(&self.skip).map(Vec::len);
        weights.reserve_exact(4 * numbers.sum::<usize>());
        self.write_data(config, &mut |bytes| {
            weights.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok([(CONFIG, config.to_bytes()), (config.weights_file(), weights)])
    }

    pub(super) fn write_data(
        &self,
        config: Config,
        append: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let layers = self.layers.iter().map(|layer| Some(&layer[..]));
        let all = Vec::from_iter(layers.chain([self.thresholds(), self.skip_weights()]));
        config.tensors().into_iter().try_for_each(|Stored { shape, place, is_turned, .. }| {
            let values = all[place].unwrap_or_default();
            let values: Cow<'_, _> =
                if is_turned { transposed(values, shape[1])?.into() } else { values.into() };
            append(&little_endian(bytemuck::cast_slice(&values)))
        })
    }
}

fn move_lengths_to_encoder(
    [encoder, biases, decoder, decoder_bias]: &mut [Vec<f32>; 4],
    width: usize,
) {
    let rows = encoder.chunks_mut(width).zip(decoder.chunks_mut(decoder_bias.len()));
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
