use super::{
    Autoencoder, DECODER, DECODER_BIAS, ENCODER, LAYERS, LENGTHS, PATIENCE, RECENT, Trainer, UNIT,
    model::require_finite,
    settings::{Architecture, Settings},
    start::{self, Sample},
    threshold,
};
use crate::{
    Adam, Engine, Error, Matrix, Optimizer, OptimizerBuilder, Params, ParamsBuilder, Result,
    numbers::Random,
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
    #[cfg(feature = "io")]
    schedule: Option<crate::Schedule>,
    model: Option<&'a Autoencoder>,
    sample: Option<Matrix<'a>>,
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
                measures_unit: false,
                architecture: Architecture::TopK,
                seed: 0,
                recent_rows: 0,
            },
            optimizer: Optimizer::builder(Adam::new(1e-3)),
            #[cfg(feature = "io")]
            schedule: None,
            model: None,
            sample: None,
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

    /// The most atoms in a code, s; under BatchTopK, their mean.
    pub fn top(self, top: usize) -> Self {
        Self { top: Some(top), ..self }
    }

    /// Which scores are kept. Default: TopK.
    pub fn architecture(mut self, architecture: Architecture) -> Self {
        self.settings.architecture = architecture;
        self
    }

    /// Sets the learning rate's factor before each step, until you [set it yourself](Optimizer::set_lr_factor).
    /// Checkpoints keep it. Once it has fallen to 0 a step is an error, unless you [stretch it](Trainer::set_steps).
    #[cfg(feature = "io")]
    pub fn schedule(self, schedule: crate::Schedule) -> Self {
        Self { schedule: Some(schedule), ..self }
    }

    /// Replaces the default, Adam at 1e-3. Its groups can name `encoder.weight`, `encoder.bias`,
    /// `W_dec` and `b_dec`. It is always made to skip non-finite steps, and can have no half copy.
    pub fn optimizer(self, optimizer: OptimizerBuilder) -> Self {
        Self { optimizer, ..self }
    }

    /// Fixes the atoms that it starts from. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// Starts from rows of the data, which gives a better model than random atoms do. They also give
    /// the width, `b_dec` and the data's scale, which is otherwise the first batch's. Give a row for
    /// each atom or more, from all over the data.
    pub fn sample(self, rows: Matrix<'a>) -> Self {
        Self { sample: Some(rows), ..self }
    }

    /// Starts from a TopK model's weights, and from its sizes where none are set. Its decoder's rows
    /// keep the lengths that they have. The data's scale is taken as 1, unless there is a
    /// [`sample`](Self::sample), which then gives only that.
    pub fn start_from(self, model: &'a Autoencoder) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Starts `b_dec` here. The default is the model's, or the sample's median, or else the first
    /// batch's mean, even if the optimizer freezes it.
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
    /// [`Error::Setting`]; [`Error::Tensor`] for a bias or a model of the wrong size, or a sample
    /// that is not finite; [`Error::Shape`] for one with no rows or the wrong width;
    /// [`Error::Limit`]; [`Error::OutOfMemory`], saying how much it would need; and those of
    /// [`OptimizerBuilder::build`].
    pub fn build(self, engine: &Engine) -> Result<Trainer> {
        let [atoms, width, top] = self.sizes();
        let measures_unit = self.model.is_none() && self.sample.is_none();
        let adopts_mean = measures_unit && self.decoder_bias.is_none();
        let settings = Settings { top, adopts_mean, measures_unit, ..self.settings };
        if self.model.is_some_and(|model| model.thresholds().is_some() || model.is_transcoder()) {
            let problem = "must be a TopK autoencoder, not a JumpReLU one or a transcoder";
            return Err(Error::setting("start_from", problem));
        }
        settings.validate(engine, atoms, width)?;
        self.require_fit(engine, 0)?;
        if let Some(rows) = self.sample.filter(|rows| rows.rows() == 0 || rows.width() != width) {
            let (rows, theirs) = (rows.rows(), rows.width());
            let problem = format!("a sample needs rows of width {width}, not {rows}×{theirs}");
            return Err(Error::Shape(problem));
        }
        let mut random = Random::new(settings.seed);
        let sample = self.sample.map(|rows| Sample::draw(rows, atoms, &mut random)).transpose()?;

        let has_unit = measures_unit || sample.is_some();
        let recent = settings.is_ragged().then(|| threshold::rows_kept(width));
        let params =
            declare(atoms, width, [self.model.is_some(), has_unit], recent).build(engine)?;
        let own = [PATIENCE, LENGTHS, UNIT, RECENT].into_iter();
        let own = own.filter(|name| params.weights(name).is_ok());
        let optimizer = self.optimizer.skip_non_finite(true).freeze(own).build(&params)?;

        let centre = sample.as_ref().map(|sample| &*sample.centre);
        if let Some(bias) =
            self.decoder_bias.or(self.model.map(Autoencoder::decoder_bias)).or(centre)
        {
            require_finite(DECODER_BIAS, bias)?;
            params.weights(DECODER_BIAS)?.write(bias)?;
        }
        if has_unit {
            params.weights(UNIT)?.write(&[sample.as_ref().map_or(1.0, |sample| sample.unit)])?;
        }
        match self.model {
            Some(model) => start::write_model(&params, model)?,
            None => start::write_new(&params, [atoms, width], sample, &mut random)?,
        }
        params.weights(PATIENCE)?.write(&vec![settings.dead_after as f32; atoms])?;
        let mut trainer = Trainer::assemble(params, optimizer, settings)?;
        trainer.remember_sample(self.sample)?;
        #[cfg(feature = "io")]
        {
            trainer.course = self.schedule.map(super::course::Course::new).transpose()?;
        }
        Ok(trainer)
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
        settings.admit(engine, [rows, atoms, width])
    }

    /// K, P and s, each 0 if it is not set.
    fn sizes(&self) -> [usize; 3] {
        let of_model = self.model.map(|model| [model.atoms(), model.width(), model.top()]);
        let [atoms, width, top] = of_model.unwrap_or_default();
        let width = self.sample.filter(|_| width == 0).map_or(width, |sample| sample.width());
        [self.atoms.unwrap_or(atoms), self.width.unwrap_or(width), self.top.unwrap_or(top)]
    }
}

/// A trainer's tensors, with `LENGTHS`, with `UNIT` and with so many rows of `RECENT`, if it has those.
pub(super) fn declare(
    atoms: usize,
    width: usize,
    [lengths, unit]: [bool; 2],
    recent: Option<usize>,
) -> ParamsBuilder {
    let shapes = [vec![atoms, width], vec![atoms], vec![atoms, width], vec![width]];
    let mut tensors = Vec::from_iter(LAYERS.into_iter().zip(shapes));
    tensors.push((PATIENCE, vec![atoms]));
    tensors.extend(lengths.then(|| (LENGTHS, vec![atoms])));
    tensors.extend(unit.then(|| (UNIT, vec![1])));
    tensors.extend(recent.map(|rows| (RECENT, vec![rows, width])));
    tensors.into_iter().fold(Params::builder(), |all, (name, shape)| all.add(name, shape))
}
