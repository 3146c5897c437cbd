use super::{
    Autoencoder, DECODER, ENCODER, LAYERS, PATIENCE, Trainer, autoencoder::require_finite,
    settings::Settings,
};
#[cfg(doc)]
use crate::Error;
use crate::{
    Adam, Engine, Optimizer, OptimizerBuilder, Params, Result, memory::split, numbers::Random,
};

impl Trainer {
    /// Starts choosing sizes and options.
    pub fn builder<'a>() -> TrainerBuilder<'a> {
        TrainerBuilder::new()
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
    fn new() -> Self {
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
    /// [`Error::Limit`]; [`Error::OutOfMemory`], saying how much it would need; and those of
    /// [`OptimizerBuilder::build`].
    pub fn build(self, engine: &Engine) -> Result<Trainer> {
        let [atoms, width, top] = self.sizes();
        let bias = self.decoder_bias.or(self.model.map(Autoencoder::decoder_bias));
        let settings = Settings { top, adopts_mean: bias.is_none(), ..self.settings };
        settings.validate(engine, atoms, width)?;
        self.require_fit(engine, 0)?;
        let params = declare(atoms, width).build(engine)?;
        let optimizer = self.optimizer.skip_non_finite(true).freeze([PATIENCE]).build(&params)?;

        let [encoder, encoder_bias, decoder, decoder_bias] =
            LAYERS.map(|name| params.weights(name));
        let (encoder, decoder, mut random) = (encoder?, decoder?, Random::new(self.seed));
        if let Some(model) = self.model {
            encoder.write(model.encoder_weights())?;
            encoder_bias?.write(model.encoder_bias())?;
        }
        for part in split(0..atoms * width, (1_usize << 20).next_multiple_of(width)) {
            let mut unit = match self.model {
                Some(model) => model.decoder_weights()[part.clone()].to_vec(),
                None => random.normal(part.len()),
            };
            unit.chunks_mut(width).for_each(normalise);
            for tensor in self.model.is_none().then_some(&encoder).into_iter().chain([&decoder]) {
                let to = tensor.array.slice(part.clone());
                to.write(engine.as_backend(), bytemuck::cast_slice(&unit))?;
            }
        }
        if let Some(bias) = bias {
            require_finite(super::DECODER_BIAS, bias)?;
            decoder_bias?.write(bias)?;
        }
        params.weights(PATIENCE)?.write(&vec![settings.dead_after as f32; atoms])?;
        Trainer::assemble(params, optimizer, settings)
    }

    // Checks the settings, and that steps on `rows` rows would fit, with nothing allocated. It is
    // public for the command, which is a crate of its own, and is no part of the API.
    #[doc(hidden)]
    pub fn require_fit(&self, engine: &Engine, rows: usize) -> Result<()> {
        let [atoms, width, top] = self.sizes();
        let settings = Settings { top, ..self.settings };
        let cells = atoms as u128 * width as u128;
        // State is in proportion to the cells, which may be too many to address.
        let len = cells.clamp(1, 1 << 24);
        let state = |name| self.optimizer.state_bytes(name, len as usize);
        // Two matrices and their gradients, and the encoder again in 16 bits.
        let model = cells.saturating_mul(18 * len + state(ENCODER)? + state(DECODER)?) / len;
        let bytes = model.saturating_add(settings.batch_bytes(engine, [rows, atoms, width]));
        let what = format_args!("training {atoms} atoms of width {width}");
        match rows {
            0 => engine.as_backend().require_room(&what, 0, bytes)?,
            _ => {
                let what = format_args!("{what} on batches of {rows} rows, with top {top},");
                engine.as_backend().require_room(&what, 0, bytes)?;
            }
        }
        settings.validate(engine, atoms, width)?;
        settings.admit(engine, rows, width)
    }

    /// K, P and s, each 0 if it is not set.
    fn sizes(&self) -> [usize; 3] {
        let of_model = self.model.map(|model| [model.atoms(), model.width(), model.top()]);
        let [atoms, width, top] = of_model.unwrap_or_default();
        [self.atoms.unwrap_or(atoms), self.width.unwrap_or(width), self.top.unwrap_or(top)]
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
