//! `wgfuse train`

mod batches;
mod curves;
mod folder;
mod history;
mod judge;
mod recipe;
mod run;
mod validation;
mod watch;

use std::{path::PathBuf, slice, time::Duration};

use clap::Args;
pub use folder::FILES;
use folder::Folder;
use history::History;
use judge::Judge;
use recipe::{Recipe, Request};
use run::Run;
use validation::{Sample, Validation};
use watch::Watch;
use wgfuse::{CheckpointFile, Engine, Error, Matrix, Trainer};

use crate::{
    Options, array_name,
    data::{Data, DataNames, Decoding, Source, Survey, drop_outliers},
    interrupt,
    output::{Failure, Outcome, note},
};

#[derive(Args)]
pub struct Train {
    #[command(flatten)]
    data: DataNames,
    /// Rows to score the model on as it trains, and not to train on; a file or a folder, as DATA is
    #[arg(long, value_name = "ARRAY")]
    validate: Option<PathBuf>,
    /// The folder for the model and its checkpoint [default: a new one, wgfuse-run]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with the run in DIR, on the same data
    #[arg(long, requires = "out")]
    resume: bool,
    /// Replace the run in DIR
    #[arg(long, requires = "out", conflicts_with = "resume")]
    overwrite: bool,
    /// Seconds between checkpoints
    #[arg(long, value_name = "N", default_value_t = 300)]
    save_every: u64,
    #[command(flatten)]
    request: Request,
}

impl Train {
    pub fn run(self, options: &Options) -> Outcome {
        interrupt::defer()?;
        let inputs = Vec::from_iter(self.data.names.iter().chain(&self.validate).cloned());
        for output in self.out.iter().flat_map(|out| FILES.map(|file| out.join(file))) {
            array_name::require_no_input(&output, &inputs)?;
        }
        let folder = Folder::claim(self.out.as_deref())?;
        let (checkpoint, saved) = self.resume.then(|| folder.open()).transpose()?.unzip();
        let saved = saved.map(|recipe| self.request.resume(recipe)).transpose()?;
        if !self.resume && !self.overwrite {
            folder.require_vacant()?;
        }

        let (side, decoding) = match &saved {
            Some(saved) => (saved.patch, saved.decoding),
            None => (self.request.patch(), Decoding::Composited),
        };
        let (engine, source) = (options.engine()?, self.data.open(decoding)?);
        let held_out =
            self.validate.as_ref().map(|name| Source::open(slice::from_ref(name), decoding));
        let held_out = held_out.transpose()?;
        if let Some(held_out) = &held_out {
            self.warn_of_leaks(&source, held_out);
        }
        interrupt::defer_hangup()?;
        let mut data = source.data("the data", side)?;
        let held_out = held_out.as_ref().map(|source| source.data("the validation data", side));
        let mut held_out = held_out.transpose()?;
        held_out.iter().try_for_each(|rows| rows.require_width(data.width(), data.label))?;

        let mut recipe = saved.map_or_else(|| self.request.recipe(&data), Ok)?;
        let batch = data.rows().min(recipe.batch as usize);
        recipe
            .trainer(data.width())
            .require_fit(&engine, batch)
            .map_err(|error| too_large(error, &data))?;
        if let Some(factor) = recipe.drop_outliers {
            drop_outliers(factor, &mut data, held_out.as_mut())?;
        }
        let validation = held_out.map(Validation::new).transpose()?;
        let (trainer, judge, medians) = start(&engine, &data, &mut recipe, &folder, checkpoint)?;

        let report = trainer.metrics().wait()?.report;
        let taken = report.applied + report.skipped;
        if taken > recipe.steps {
            return Err(Failure::Message(format!("the run has taken {taken} steps, over --steps")));
        }
        let history = if self.resume { folder.history(taken)? } else { History::default() };
        let (out, watch) = (folder.path.clone(), Watch::new(recipe.steps, history));
        let (atoms, rows, width) = (recipe.atoms, data.rows(), data.width());
        let from =
            if data.files() > 1 { format!(" from {} files", data.files()) } else { String::new() };
        note(format_args!("fitting {atoms} atoms to {rows}×{width}{from} on {engine}"));

        let mut run = Run {
            folder,
            recipe,
            data: &data,
            medians,
            validation,
            trainer,
            judge,
            watch,
            has_saved: false,
        };
        let step_ms = run.train(taken, Duration::from_secs(self.save_every));
        let ended = step_ms.and_then(|step_ms| run.conclude(&engine, step_ms, options.json));
        if let Err(Failure::Interrupted) = ended {
            let data = String::from_iter(self.data.names.iter().map(|name| format!("{name:?} ")));
            let validate =
                self.validate.map_or(String::new(), |name| format!("--validate {name:?} "));
            note(format_args!(
                "saved; go on with wgfuse train {data}{validate}--resume --out {out:?}"
            ));
        }
        ended
    }

    fn warn_of_leaks(&self, source: &Source, held_out: &Source) {
        let beside =
            |name: &PathBuf| self.validate.as_ref().is_some_and(|it| it.parent() == name.parent());
        let names = &self.data.names;
        if let Some(path) = source.shared_with(held_out) {
            note(format_args!("warning: {path:?} is trained on too, so its rows are not held out"));
        } else if let Some(name) = names.last().filter(|last| beside(last) && !beside(&names[0])) {
            // The shell has probably expanded a pattern after the flag.
            note(format_args!(
                "warning: {name:?} is trained on, since --validate takes one file or folder"
            ));
        }
    }
}

/// Reads all the data, and gives a new or a resumed trainer, its judge and the medians of the data's columns.
fn start(
    engine: &Engine,
    data: &Data<'_>,
    recipe: &mut Recipe,
    folder: &Folder,
    checkpoint: Option<CheckpointFile>,
) -> Outcome<(Trainer, Judge, Vec<f64>)> {
    let survey = Survey::of(data, recipe.atoms)?;
    let (judged, Survey { checksum, sample, medians }) = (Sample::of(&survey), survey);
    let (judge, trainer) = match checkpoint {
        Some(_) if recipe.data_checksum != checksum => {
            return Err(Failure::Message(
                "the run was started on other data: give the same DATA".into(),
            ));
        }
        Some(checkpoint) => {
            let trainer = Trainer::from_file(engine, &checkpoint)?;
            (Judge::for_resumed_run(judged, &trainer)?, trainer)
        }
        None => {
            recipe.data_checksum = checksum;
            let builder = recipe.trainer(data.width()).sample(Matrix::new(&sample, data.width())?);
            let judge = Judge::for_new_run(judged, engine, &folder.path)?;
            (judge, builder.build(engine).map_err(|error| too_large(error, data))?)
        }
    };
    Ok((trainer, judge, medians))
}

/// Adds the likely cause to a refusal of the model's size.
fn too_large(error: Error, data: &Data<'_>) -> Failure {
    let (rows, width) = (data.rows(), data.width());
    match error {
        Error::OutOfMemory(_) | Error::Limit(_) if (1..width).contains(&rows) => Failure::Message(
            format!("{error}; the array may be transposed, since it has {rows} rows of {width}"),
        ),
        error => error.into(),
    }
}
