use std::fmt;

use super::{LAYERS, LENGTHS, PATIENCE, UNIT, settings::Settings};
use crate::{
    Architecture, Error, Matrix, Optimizer, Params, Result, Tensor,
    backend::{
        Atoms, Chosen, Layers, Learner, Pass, Picks, Placement, Results, Scratch, Search, Tally,
        Target, TrainOp, Unit, View,
    },
    memory::Size,
    plan::search::Format,
    shader::Shared,
};

/// Fits an [`Autoencoder`](crate::Autoencoder) a batch at a time, wholly in an engine's memory.
///
/// The loss is the fraction of the batch's variance that is unexplained, `Σe² / Σ(x − mean)²`. The
/// decoder's rows keep their length. A step never waits for its results, and a batch that has no
/// variance or is not finite is skipped.
///
/// ```
/// use wgfuse::{Engine, Matrix, Trainer, check::Random};
///
/// let mut trainer = Trainer::builder().atoms(64).width(8).top(4).build(&Engine::auto()?)?;
/// let mut data = Random::new(0);
/// for _ in 0..200 {
///     trainer.step(Matrix::new(&data.normal(128 * 8), 8)?)?;
/// }
/// assert!(trainer.metrics().wait()?.fvu.is_some_and(|fvu| fvu < 0.5));
/// let model = trainer.autoencoder().wait()?;
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Trainer {
    pub(super) params: Params,
    pub(super) optimizer: Optimizer,
    pub(super) settings: Settings,
    pub(super) weights: Layers,
    patience: View,
    lengths: View,
    unit: Option<View>,
    /// The dead atoms, as a subset of the encoder's.
    dead: View,
    pub(super) tally: View,
    gradients: Layers,
    /// The encoder as a dictionary, and the same with all but the dead atoms masked.
    dictionaries: [Atoms; 2],
    scratch: Scratch,
    /// The most bytes that a batch has been found room for.
    largest_batch: u128,
    pub(super) learner: Box<dyn Learner>,
    #[cfg(feature = "io")]
    pub(super) course: Option<super::course::Course>,
}

impl Trainer {
    pub(super) fn assemble(
        params: Params,
        optimizer: Optimizer,
        settings: Settings,
    ) -> Result<Self> {
        if LAYERS.iter().any(|name| optimizer.half_copy(name).is_ok()) {
            return Err(Error::setting(
                "half_copy",
                "is not for a trainer, which moves the weights again",
            ));
        }
        let layers = |get: fn(&Params, &str) -> Result<Tensor>| {
            let [encoder, encoder_bias, decoder, decoder_bias] = LAYERS.map(|name| {
                get(&params, name).and_then(|tensor| tensor.on(params.engine()).cloned())
            });
            Result::<_>::Ok(Layers {
                encoder: encoder?,
                encoder_bias: encoder_bias?.run_from(0),
                decoder: decoder?,
                decoder_bias: decoder_bias?.run_from(0),
            })
        };
        let (weights, gradients) = (layers(Params::weights)?, layers(Params::gradient)?);
        let own = |name| params.weights(name).map(|tensor| tensor.array.run_from(0));
        let (patience, unit) = (own(PATIENCE)?, own(UNIT).ok());
        let allocate = |label, len| {
            let buffer = params.engine().as_backend().allocate(label, len, Placement::default());
            buffer.map(|buffer| buffer.whole().slice(0..len))
        };
        let (tally, dead) =
            (allocate("tally", Tally::WORDS)?, allocate("dead atoms", 2 * patience.len + 1)?);
        let lengths = own(LENGTHS).or_else(|_| {
            let (ones, backend) = (allocate(LENGTHS, patience.len)?, params.engine().as_backend());
            backend.write(&ones, &vec![1.0_f32.to_bits(); ones.len]).map(|()| ones)
        })?;
        let format = Format::plain(weights.decoder_bias.len);
        let dictionary = |mask: Option<&View>| Atoms {
            bias: Some(weights.encoder_bias.clone().into()),
            mask: mask.map(|mask| mask.clone().into()),
            subset: mask.map(|_| Chosen::Counted(dead.clone())),
            screen: mask.is_none(),
            is_viewed: true,
            is_bias_viewed: true,
            ..Atoms::new(format, weights.encoder.clone(), patience.len)
        };
        let dictionaries = [dictionary(None), dictionary(Some(&patience))];
        Ok(Self {
            learner: params.engine().trains().learner(),
            params,
            optimizer,
            settings,
            weights,
            patience,
            lengths,
            unit,
            dead,
            tally,
            gradients,
            dictionaries,
            scratch: Scratch::default(),
            largest_batch: 0,
            #[cfg(feature = "io")]
            course: None,
        })
    }

    /// Takes a step on rows from the host. Batches may differ in size.
    ///
    /// # Errors
    /// [`Error::Shape`] for no rows or the wrong width; [`Error::Limit`] if the batch or its codes
    /// do not fit a binding; [`Error::Setting`] once a schedule has fallen to 0;
    /// [`Error::OutOfMemory`]; [`Error::Device`].
    pub fn step(&mut self, batch: Matrix<'_>) -> Result<()> {
        self.admit(batch.rows(), batch.width())?;
        let (backend, values) = (self.params.engine().as_backend(), batch.to_f32());
        let view = self.scratch.get(backend, "batch", values.len())?;
        backend.write(&view, bytemuck::cast_slice(&values))?;
        self.run(view, &[], None)
    }

    /// Takes a step on a tensor of the same engine, which has a row for each first index.
    ///
    /// # Errors
    /// As [`Self::step`]; [`Error::Tensor`] or [`Error::Stale`] for a tensor that cannot be used.
    pub fn step_on(&mut self, batch: &Tensor) -> Result<()> {
        let view = self.view_of(batch)?;
        self.run(view, batch.array.views(), None)
    }

    /// Records what [`Self::step_on`] does into an encoder of the engine's device. On Metal, submit
    /// at least every 100 steps, [as for an optimizer's](Optimizer::record). A schedule
    /// counts the step even if the encoder is dropped.
    ///
    /// # Errors
    /// As there, and [`Error::Unsupported`] unless the engine is wgpu's. Nothing is then recorded.
    pub fn record(&mut self, encoder: &mut wgpu::CommandEncoder, batch: &Tensor) -> Result<()> {
        let target = self.params.engine().recording(encoder)?;
        let view = self.view_of(batch)?;
        self.run(view, batch.array.views(), target)
    }

    /// Changes s from the next step on.
    ///
    /// # Errors
    /// [`Error::Setting`] unless it is from 1 to the number of atoms; [`Error::Limit`].
    pub fn set_top(&mut self, top: usize) -> Result<()> {
        let settings = Settings { top, ..self.settings };
        settings.validate(self.params.engine(), self.atoms(), self.width())?;
        self.settings = settings;
        Ok(())
    }

    /// The optimizer, for its moments and averages.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// The optimizer, for its schedule and its other settings. It must go on skipping steps that
    /// are not finite, or the next step is refused.
    pub fn optimizer_mut(&mut self) -> &mut Optimizer {
        &mut self.optimizer
    }

    /// The tensors where they lie, to bind or to search: `encoder.weight`, `encoder.bias`, `W_dec`
    /// and `b_dec` with their last gradients. Any others are the trainer's own, and may change.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// The number of atoms, K.
    pub fn atoms(&self) -> usize {
        self.dictionaries[0].count
    }

    /// Which scores it keeps.
    pub fn architecture(&self) -> Architecture {
        self.settings.architecture
    }

    /// The most atoms in a row's code, s; under BatchTopK, their mean.
    pub fn top(&self) -> usize {
        self.settings.top
    }

    /// The numbers in a row, P.
    pub fn width(&self) -> usize {
        self.weights.decoder_bias.len
    }

    pub(crate) fn admit(&mut self, rows: usize, width: usize) -> Result<()> {
        self.optimizer.require_own(&self.params)?;
        if !self.optimizer.settings.guard.skips() {
            return Err(Error::setting("skip_non_finite", "must stay on for a trainer"));
        }
        if rows == 0 || width != self.width() {
            let ours = self.width();
            return Err(Error::Shape(format!(
                "a batch needs rows of width {ours}, not {rows}×{width}"
            )));
        }
        let engine = self.params.engine();
        self.settings.admit(engine, [rows, self.atoms(), width])?;
        let bytes = self.settings.batch_bytes(engine, [rows, self.atoms(), width]);
        if bytes > self.largest_batch {
            let what = format_args!("a batch of {rows} rows, with top {},", self.top());
            engine.as_backend().require_room(&what, 0, bytes)?;
            self.largest_batch = bytes;
        }
        Ok(())
    }

    fn view_of(&mut self, batch: &Tensor) -> Result<View> {
        let array = batch.on(self.params.engine())?;
        self.admit(batch.shape().first().copied().unwrap_or(0), Size::of(batch.shape()).width)?;
        Ok(array.run_from(0))
    }

    pub(super) fn count_dead(&self) -> TrainOp<'_> {
        TrainOp::CountDead { patience: &self.patience, tally: &self.tally, subset: &self.dead }
    }

    /// `callers` is the batch again, if it is not the trainer's own.
    fn run(&mut self, batch: View, callers: &[View], target: Target<'_>) -> Result<()> {
        let (pass, counts) = self.pass(batch)?;
        #[cfg(feature = "io")]
        if let Some(course) = &self.course {
            course.begin_step(&mut self.optimizer)?;
        }
        let mut ops = self.gradient_ops(&pass, &counts)?;
        ops.push(TrainOp::Step(&pass, &*self.optimizer.stepper, &self.optimizer.settings));
        ops.push(TrainOp::NormaliseDecoder(&pass));
        let (copy, remembered) = self.remember(&pass)?.unzip();
        ops.extend(copy);
        self.learner.train(&ops, callers, target)?;
        self.settings.recent_rows += remembered.unwrap_or(0);
        #[cfg(feature = "io")]
        if let Some(course) = &mut self.course {
            course.end_step();
        }
        Ok(())
    }

    fn gradient_ops<'a>(&'a self, pass: &'a Pass, counts: &View) -> Result<Vec<TrainOp<'a>>> {
        let mut ops = vec![TrainOp::Centre(pass)];
        ops.extend(pass.auxiliary.is_some().then(|| self.count_dead()));
        let searches = [Some(&pass.picks), pass.auxiliary.as_ref()].into_iter().flatten();
        for (picks, atoms) in searches.zip(&self.dictionaries) {
            if picks.starts.is_some() {
                ops.push(TrainOp::BatchTop(pass, atoms));
                continue;
            }
            let views = [&picks.atoms, &picks.scores, counts].map(View::clone);
            let results = Results::new(views, picks.stride);
            let batches = Search::batches(&*self.learner, atoms, &pass.centred, &results)?;
            ops.extend(batches.into_iter().map(|batch| TrainOp::Search(Box::new(batch))));
        }
        ops.push(TrainOp::Backward(pass));
        Ok(ops)
    }

    fn unit(&self) -> Option<Unit> {
        // The biases are the second and the fourth of `LAYERS`.
        let averages = [1, 3].into_iter().filter_map(|at| self.optimizer.averages[at].as_ref());
        let averages = averages.map(|average| average.values.run_from(0)).collect();
        Some(Unit { size: self.unit.clone()?, is_measured: self.settings.measures_unit, averages })
    }

    /// The memory for a batch's pass, and for its shortlists' counts.
    fn pass(&mut self, batch: View) -> Result<(Pass, View)> {
        let (width, auxiliary_top) =
            (self.width(), self.settings.auxiliary_top(self.atoms(), self.width()));
        let (backend, rows) = (self.params.engine().as_backend(), batch.len / width);
        let unit = self.unit();
        let mut room = |name, len| self.scratch.get(backend, name, len);
        let (centred, counts) = (room("centred rows", rows * width)?, room("counts", rows)?);
        let mut picks = |[atoms, scores]: [&'static str; 2], stride, is_ragged: bool| {
            Result::<_>::Ok(Picks {
                atoms: room(atoms, rows * stride * (1 + usize::from(is_ragged)))?,
                scores: room(scores, rows * stride)?,
                stride,
                starts: is_ragged.then(|| room("starts", rows + 1)).transpose()?,
            })
        };
        let pass = Pass {
            rows,
            atoms: self.patience.len,
            width,
            batch,
            centred,
            weights: self.weights.clone(),
            gradients: self.gradients.clone(),
            lengths: self.lengths.clone(),
            unit,
            picks: picks(["picks", "activations"], self.settings.top, self.settings.is_ragged())?,
            auxiliary: auxiliary_top
                .map(|top| picks(["dead picks", "dead activations"], top, false))
                .transpose()?,
            auxiliary_weight: self.settings.auxiliary_weight as f32,
            patience: self.patience.clone(),
            dead_after: self.settings.dead_after as f32,
            init_bias: self.settings.adopts_mean,
            tally: self.tally.clone(),
            guard: self.optimizer.guard.clone(),
        };
        Ok((pass, counts))
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trainer({}×{}, {:?})", self.patience.len, self.width(), self.settings)
    }
}
