use super::{
    Autoencoder, LAYERS, PATIENCE, Trainer,
    autoencoder::{require_finite, require_top},
};
use crate::{
    Adam, Engine, Error, Optimizer, OptimizerBuilder, Params, Result, numbers::Random,
    validate::non_negative,
};

/// What a trainer is told once, beyond its tensors and its optimizer.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(deny_unknown_fields))]
pub(super) struct Settings {
    pub top: usize,
    pub auxiliary_weight: f64,
    pub dead_after: u32,
    pub adopts_mean: bool,
}

impl Settings {
    pub fn validate(&self, engine: &Engine, atoms: usize, width: usize) -> Result<()> {
        for (name, size) in [("atoms", atoms), ("width", width)] {
            if size == 0 {
                return Err(Error::setting(name, "must be at least 1"));
            }
        }
        require_top(self.top, atoms)?;
        non_negative("auxiliary_weight", self.auxiliary_weight)?;
        // Patience is counted in f32.
        if !(1..=1 << 24).contains(&self.dead_after) {
            return Err(Error::setting("dead_after", "must be from 1 to 16,777,216 rows"));
        }
        let limits = engine.as_backend().limits();
        let most = (limits.binding / 4).min(1 << 30);
        if atoms > most {
            return Err(Error::Limit(format!("{engine} trains up to {most} atoms, not {atoms}")));
        }
        limits.rows_per_binding(width).map(drop)
    }
}

/// Sets up a [`Trainer`]. The atoms, the width and s have no defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct TrainerBuilder<'a> {
    atoms: Option<usize>,
    width: Option<usize>,
    top: Option<usize>,
    settings: Settings,
    optimizer: OptimizerBuilder,
    seed: u64,
    model: Option<&'a Autoencoder>,
    decoder_bias: Option<&'a [f32]>,
}

impl<'a> TrainerBuilder<'a> {
    pub(super) fn new() -> Self {
        Self {
            atoms: None,
            width: None,
            top: None,
            settings: Settings {
                top: 0,
                auxiliary_weight: 0.0,
                dead_after: 1_000_000,
                adopts_mean: false,
            },
            optimizer: Optimizer::builder(Adam::new(1e-3)),
            seed: 0,
            model: None,
            decoder_bias: None,
        }
    }

    /// The number of atoms, K.
    pub fn atoms(self, atoms: usize) -> Self {
        Self { atoms: Some(atoms), ..self }
    }

    /// The numbers in a row, P.
    pub fn width(self, width: usize) -> Self {
        Self { width: Some(width), ..self }
    }

    /// The most atoms in a code, s.
    pub fn top(self, top: usize) -> Self {
        Self { top: Some(top), ..self }
    }

    /// Replaces the default, Adam at 1e-3. Its groups can name `encoder.weight`, `encoder.bias`,
    /// `W_dec` and `b_dec`. It is always made to skip non-finite steps, and can have no half copy.
    pub fn optimizer(self, optimizer: OptimizerBuilder) -> Self {
        Self { optimizer, ..self }
    }

    /// Fixes the random unit atoms that the decoder and the encoder both start as. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Starts from a model's weights instead, and from its sizes where none are set. Its decoder's
    /// rows are scaled to unit length, which changes the output of one whose rows were not.
    pub fn start_from(self, model: &'a Autoencoder) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Starts `b_dec` here, which is best the data's mean. The default is the first batch's,
    /// even if the optimizer freezes it.
    pub fn decoder_bias(self, bias: &'a [f32]) -> Self {
        Self { decoder_bias: Some(bias), ..self }
    }

    /// Adds this multiple of a loss that revives dead atoms: each row's best P/2 of them fit its
    /// residual. It costs a second search, among those. 1/32 is usual; the default is 0.
    pub fn auxiliary_weight(mut self, weight: f64) -> Self {
        self.settings.auxiliary_weight = weight;
        self
    }

    /// Counts an atom as dead once it has not fired for this many rows, up to 2²⁴. Default: 10⁶.
    pub fn dead_after(mut self, rows: u32) -> Self {
        self.settings.dead_after = rows;
        self
    }

    /// Allocates the weights and the optimizer's state.
    ///
    /// # Errors
    /// [`Error::Setting`]; [`Error::Tensor`] for a bias or a model of the wrong size;
    /// [`Error::Limit`]; and those of [`OptimizerBuilder::build`].
    pub fn build(self, engine: &Engine) -> Result<Trainer> {
        let atoms = self.atoms.or(self.model.map(Autoencoder::atoms)).unwrap_or(0);
        let width = self.width.or(self.model.map(Autoencoder::width)).unwrap_or(0);
        let top = self.top.or(self.model.map(Autoencoder::top)).unwrap_or(0);
        let bias = self.decoder_bias.or(self.model.map(Autoencoder::decoder_bias));
        let settings = Settings { top, adopts_mean: bias.is_none(), ..self.settings };
        settings.validate(engine, atoms, width)?;
        let params = declare(atoms, width).build(engine)?;
        let optimizer = self.optimizer.skip_non_finite(true).freeze([PATIENCE]).build(&params)?;

        let [encoder, encoder_bias, decoder, decoder_bias] =
            LAYERS.map(|name| params.weights(name));
        let mut unit = match self.model {
            Some(model) => model.decoder_weights().to_vec(),
            None => Random::new(self.seed).normal(atoms * width),
        };
        unit.chunks_mut(width).for_each(normalise);
        decoder?.write(&unit)?;
        encoder?.write(self.model.map_or(&unit, Autoencoder::encoder_weights))?;
        if let Some(model) = self.model {
            encoder_bias?.write(model.encoder_bias())?;
        }
        if let Some(bias) = bias {
            require_finite(super::DECODER_BIAS, bias)?;
            decoder_bias?.write(bias)?;
        }
        params.weights(PATIENCE)?.write(&vec![settings.dead_after as f32; atoms])?;
        Trainer::assemble(params, optimizer, settings)
    }
}

pub(super) fn declare(atoms: usize, width: usize) -> crate::ParamsBuilder {
    let shapes = [vec![atoms, width], vec![atoms], vec![atoms, width], vec![width]];
    let layers = LAYERS.into_iter().zip(shapes);
    layers.fold(Params::builder(), |all, (name, shape)| all.add(name, shape)).add(PATIENCE, [atoms])
}

fn normalise(atom: &mut [f32]) {
    let length = atom.iter().map(|&x| f64::from(x) * f64::from(x)).sum::<f64>().sqrt();
    if length > 0.0 {
        atom.iter_mut().for_each(|x| *x = (f64::from(*x) / length) as f32);
    }
}
