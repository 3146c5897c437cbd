//! From a run's data and settings to its trainer.

use std::{ops::ControlFlow, time::Duration};

use super::{
    data::{Cut, Data, Decoding, Rows, Survey, drop_outliers},
    event::{Event, Observer, Warning},
    folder::Folder,
    history::History,
    judge::Judge,
    recipe::{Recipe, Settings},
    training::{Summary, Training},
    validation::{Sample, Validation},
    watch::Watch,
};
use crate::{CheckpointFile, Engine, Error, Matrix, Result, Trainer};

/// Trains a sparse autoencoder on some [`Data`], and keeps it in a [`Folder`].
#[derive(Debug)]
#[must_use]
pub struct Run<'a> {
    folder: Folder,
    data: Data<'a>,
    validation: Option<Data<'a>>,
    settings: Settings,
    save_every: Duration,
}

impl<'a> Run<'a> {
    /// A new run or a resumed one, as the folder says.
    pub fn new(folder: Folder, data: Data<'a>) -> Self {
        let (settings, save_every) = (Settings::default(), Duration::from_secs(300));
        Self { folder, data, validation: None, settings, save_every }
    }

    /// Rows to score the model on as it trains, and not to train on. They do not change the run.
    pub fn validation(self, data: Data<'a>) -> Self {
        Self { validation: Some(data), ..self }
    }

    /// Replaces the defaults.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The time between saves. Default: 5 minutes. It also saves after the first step and the last.
    pub fn save_every(self, save_every: Duration) -> Self {
        Self { save_every, ..self }
    }

    /// Reads all the data, takes the steps, saves, and scores the model.
    ///
    /// # Errors
    /// Before any step: [`Error::Setting`], also for one that differs from a resumed run's;
    /// [`Error::Mismatch`] if that had other data; [`Error::Shape`] or [`Error::Data`] for rows that
    /// cannot be used; [`Error::OutOfMemory`]. Later, [`Error::Diverged`]; [`Error::Interrupted`];
    /// [`Error::Io`] if the data changes, or the first or the last save fails.
    pub fn fit(
        self,
        engine: &Engine,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Summary> {
        let Self { mut folder, data, validation, settings, save_every } = self;
        let mut observer = Observer::new(&mut observe);
        settings.validate()?;
        folder.require_apart(data.paths().chain(validation.iter().flat_map(Data::paths)))?;
        let (checkpoint, saved) = folder.saved.take().unzip();
        let saved = saved.map(|recipe| settings.resume(recipe)).transpose()?;
        let shared = validation.as_ref().and_then(|other| data.shared_with(other));
        observer.warn(shared.map(Warning::NotHeldOut));

        let (side, decoding) = match &saved {
            Some(saved) => (saved.patch, saved.decoding),
            None => (settings.patch.unwrap_or(Settings::PATCH), Decoding::Composited),
        };
        let open = |data, label| Rows::new(data, label, Cut::Side(side), decoding);
        let mut rows = open(data, "the data")?;
        let mut held_out = validation.map(|data| open(data, "the validation data")).transpose()?;
        held_out.iter().try_for_each(|other| other.require_width(rows.width(), rows.label))?;

        let mut recipe = saved.map_or_else(|| settings.recipe(&rows), Ok)?;
        let (builder, batch) =
            (recipe.trainer(rows.width())?, rows.count().min(recipe.batch as usize));
        builder.require_fit(engine, batch).map_err(|error| too_large(error, &rows))?;
        if let Some(factor) = recipe.drop_outliers {
            drop_outliers(factor, &mut rows, held_out.as_mut(), &mut observer)?;
        }
        let validation = held_out.map(|rows| Validation::new(rows, &mut observer)).transpose()?;

        let (is_resumed, survey) =
            (checkpoint.is_some(), Survey::of(&rows, recipe.atoms, &mut observer)?);
        let (trainer, judge) = match checkpoint {
            Some(checkpoint) => resume(engine, &checkpoint, &recipe, survey)?,
            None => begin(engine, &mut recipe, survey).map_err(|error| too_large(error, &rows))?,
        };
        let report = trainer.metrics().wait()?.report;
        let taken = report.applied + report.skipped;
        let history = if is_resumed { folder.history(taken)? } else { History::default() };

        let (watch, has_saved) = (Watch::new(recipe.steps, history), false);
        Training {
            folder,
            recipe,
            rows: &rows,
            validation,
            trainer,
            judge,
            watch,
            observer,
            has_saved,
        }
        .run(taken, save_every)
    }
}

fn begin(engine: &Engine, recipe: &mut Recipe, survey: Survey) -> Result<(Trainer, Judge)> {
    recipe.data_checksum = survey.checksum;
    let sample = Matrix::new(&survey.sample, survey.medians.len())?;
    let mut trainer = recipe.trainer(sample.width())?.sample(sample).build(engine)?;
    trainer.join_run(&serde_json::json!(recipe).to_string(), 0);
    Ok((trainer, Judge::new(Sample::of(&survey))))
}

fn resume(
    engine: &Engine,
    checkpoint: &CheckpointFile,
    recipe: &Recipe,
    survey: Survey,
) -> Result<(Trainer, Judge)> {
    if recipe.data_checksum != survey.checksum {
        return Err(Error::Mismatch("the run was started on other data".into()));
    }
    let sample = Sample::of(&survey);
    drop(survey);
    let mut trainer = Trainer::from_file(engine, checkpoint)?;
    trainer.set_steps(recipe.steps)?;
    Judge::for_resumed_run(sample, &trainer).map(|judge| (trainer, judge))
}

/// Adds the likely cause to a refusal of the model's size.
fn too_large(error: Error, data: &Rows<'_>) -> Error {
    let (rows, width) = (data.count(), data.width());
    let cause = format!("the array may be transposed, since it has {rows} rows of {width}");
    match error {
        _ if !(1..width).contains(&rows) => error,
        Error::OutOfMemory(problem) => Error::OutOfMemory(format!("{problem}; {cause}")),
        Error::Limit(limit) => Error::limit(format!("{limit}; {cause}")),
        _ => error,
    }
}
