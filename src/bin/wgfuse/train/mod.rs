//! `wgfuse train`

mod evaluation;
mod folder;
mod recipe;
mod shuffle;
mod watch;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Args;
use evaluation::{Evaluation, evaluate};
pub use folder::FILES;
use folder::Folder;
use indicatif::ProgressBar;
use recipe::{Recipe, Request};
use serde_json::json;
use watch::{HOPELESS, Watch};
use wgfuse::{Autoencoder, Engine, Error, Matrix, Metrics, Trainer};

use crate::{
    Options, array_name,
    data::{Data, DataName, Survey},
    interrupt,
    output::{Failure, Outcome, note, print_line},
    progress,
};

#[derive(Args)]
pub struct Train {
    #[command(flatten)]
    data: DataName,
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

struct Run<'a> {
    folder: Folder,
    recipe: Recipe,
    data: Data<'a>,
    trainer: Trainer,
}

impl Train {
    pub fn run(self, options: &Options) -> Outcome {
        interrupt::defer()?;
        for output in self.out.iter().flat_map(|out| FILES.map(|file| out.join(file))) {
            array_name::require_no_input(&output, self.data.path.as_slice())?;
        }
        let folder = Folder::claim(self.out.as_deref())?;
        let (checkpoint, saved) = self.resume.then(|| folder.open()).transpose()?.unzip();
        let saved = saved.map(|recipe| self.request.resume(recipe)).transpose()?;
        if !self.resume && !self.overwrite {
            folder.require_vacant()?;
        }

        let (engine, source) = (options.engine()?, self.data.open()?);
        interrupt::defer_hangup()?;
        let data = source.data(saved.as_ref().map_or(self.request.patch(), |saved| saved.patch))?;
        let mut recipe = saved.map_or_else(|| self.request.recipe(&data), Ok)?;
        let (rows, width) = (data.rows(), data.width());
        let (builder, batch) = (recipe.trainer(width), rows.min(recipe.batch as usize));
        let explain = |error| too_large(error, &data);
        builder.require_fit(&engine, batch).map_err(explain)?;

        let Survey { mean, checksum } = data.survey()?;
        let trainer = match checkpoint {
            Some(_) if recipe.data_checksum != checksum => {
                return Err(Failure::Message(
                    "the run was started on other data: give the same DATA".into(),
                ));
            }
            Some(checkpoint) => Trainer::from_file(&engine, &checkpoint)?,
            None => {
                recipe.data_checksum = checksum;
                let mean = Vec::from_iter(mean.iter().map(|&x| x as f32));
                builder.decoder_bias(&mean).build(&engine).map_err(explain)?
            }
        };

        let mut run = Run { folder, recipe, data, trainer };
        let out = run.folder.path.clone();
        note(format_args!("fitting {} atoms to {rows}×{width} on {engine}", run.recipe.atoms));
        let step_ms = run.train(Duration::from_secs(self.save_every));
        let ended = step_ms.and_then(|step_ms| run.conclude(&engine, &mean, step_ms, options.json));
        if let Err(Failure::Interrupted) = ended {
            let data = self.data.path.map_or(String::new(), |path| format!("{path:?} "));
            note(format_args!("saved; go on with wgfuse train {data}--resume --out {out:?}"));
        }
        ended
    }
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

impl Run<'_> {
    fn batch_rows(&self) -> u64 {
        self.recipe.batch.min(self.data.rows() as u64)
    }

    fn save(&self) -> Outcome {
        watch::require_finite(&self.trainer)?;
        self.folder.save(&self.trainer, &self.recipe, &self.data)
    }

    /// Saves, if the files can be written just now, and says how long to go until the next save.
    fn try_to_save(&self, every: Duration, bar: &ProgressBar) -> Outcome<Duration> {
        const RETRY: Duration = Duration::from_secs(10);
        watch::require_finite(&self.trainer)?;
        match self.folder.save(&self.trainer, &self.recipe, &self.data) {
            Err(Failure::Message(cause)) => {
                bar.suspend(|| {
                    note(format_args!("warning: not saved, and will try again: {cause}"))
                });
                Ok(every.min(RETRY))
            }
            saved => saved.map(|()| every),
        }
    }

    /// Takes the steps that are left, and returns the mean time of one in milliseconds.
    fn train(&mut self, save_every: Duration) -> Outcome<Option<f64>> {
        let report = self.trainer.metrics().wait()?.report;
        let (first, steps) = (report.applied + report.skipped, self.recipe.steps);
        if first > steps {
            return Err(Failure::Message(format!("the run has taken {first} steps, over --steps")));
        }

        let bar = progress::bar(steps, "steps").with_position(first);
        let (mut watch, mut started, mut saved) = (Watch::default(), Instant::now(), None);
        for step in first..steps {
            if interrupt::check().is_err() {
                watch.finish()?;
                return self.save().and(Err(Failure::Interrupted));
            }
            self.step(step)?;
            watch.follow(&self.trainer)?;
            bar.set_position(step + 1);
            if let Some(metrics) = &watch.latest {
                let rows = ((step + 1 - first) * self.batch_rows()) as f64;
                bar.set_message(describe(metrics, rows / started.elapsed().as_secs_f64()));
            }

            // An early first save finds a full disk before hours are spent.
            if saved.is_none_or(|(at, gap): (Instant, _)| at.elapsed() >= gap) {
                watch.catch_up()?;
                if watch.bad_streak == 0 {
                    let paused = Instant::now();
                    let gap = match saved {
                        None => self.save().map(|()| save_every)?,
                        Some(_) => self.try_to_save(save_every, &bar)?,
                    };
                    (started, saved) = (started + paused.elapsed(), Some((Instant::now(), gap)));
                }
            }
        }
        watch.finish()?;
        Ok((steps > first).then(|| 1e3 * started.elapsed().as_secs_f64() / (steps - first) as f64))
    }

    fn step(&mut self, step: u64) -> Outcome {
        let (rows, width) = (self.batch_rows(), self.data.width());
        let mut batch = Vec::with_capacity(rows as usize * width);
        for position in step * rows..(step + 1) * rows {
            let row = shuffle::row(self.recipe.seed, self.data.rows() as u64, position) as usize;
            batch.extend_from_slice(&self.data.read(row..row + 1)?);
        }
        if let Data::Array(_, array) = self.data {
            array.require_in_place()?;
        }
        self.trainer.optimizer_mut().set_lr_factor(self.recipe.schedule().factor(step))?;
        Ok(self.trainer.step(Matrix::new(&batch, width)?)?)
    }

    fn conclude(self, engine: &Engine, mean: &[f64], step_ms: Option<f64>, json: bool) -> Outcome {
        self.save()?;
        let report = self.trainer.metrics().wait()?.report;
        // The model takes the trainer's place in memory.
        drop(self.trainer);
        engine.wait()?;
        let model = Autoencoder::open(&self.folder.path)?;
        let Evaluation { fvu, dead } = evaluate(engine, &model, &self.data, mean)?;
        if fvu.is_nan() || fvu > HOPELESS.into() {
            return Err(Failure::Message(format!(
                "the run diverged, to an fvu of {fvu:.1e}: lower --lr"
            )));
        }
        if fvu >= 1.0 && report.applied >= 100 {
            note("the model does no better than the mean: is --lr small beside the data's values?");
        }
        let (Recipe { atoms, top, steps, .. }, out) = (&self.recipe, &self.folder.path);
        if json {
            return print_line(json!({
                "backend": engine.backend().to_string(), "fvu": fvu, "dead": dead, "atoms": atoms,
                "top": top, "rows": self.data.rows(), "width": self.data.width(), "steps": steps,
                "skipped": report.skipped, "step_ms": step_ms, "out": out.to_string_lossy(),
            }));
        }
        if report.skipped > 0 {
            note(format_args!("{} steps were skipped", report.skipped));
        }
        let picture = if let Data::Picture(_) = self.data { ", with atoms.png" } else { "" };
        print_line(format_args!(
            "fvu {fvu:.4} after {steps} steps, {dead} of {atoms} atoms dead; saved in {out:?}{picture}"
        ))
    }
}

fn describe(Metrics { fvu, dead, report, .. }: &Metrics, rows_per_second: f64) -> String {
    let fvu = fvu.map_or("-".into(), |fvu| format!("{fvu:.4}"));
    let skipped =
        if report.skipped > 0 { format!("{} skipped, ", report.skipped) } else { String::new() };
    format!("fvu {fvu}, {dead} dead, {skipped}{rows_per_second:.0} rows/s, ")
}
