//! A run's steps, its saves and its last word.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use serde_json::json;
use wgfuse::{Autoencoder, Engine, Metrics, Trainer};

use super::{
    batches::Batches,
    folder::Folder,
    judge::{self, Judge, Verdict},
    recipe::Recipe,
    validation::{Validation, evaluate},
    watch::{HOPELESS, Watch},
};
use crate::{
    data::Data,
    interrupt,
    output::{Failure, Outcome, note, print_line},
    progress::{self, Log},
};

/// The longest wait after a save that was not made.
const RETRY: Duration = Duration::from_secs(10);

pub struct Run<'a> {
    pub folder: Folder,
    pub recipe: Recipe,
    pub data: &'a Data<'a>,
    /// Those of the data's columns.
    pub medians: Vec<f64>,
    pub validation: Option<Validation<'a>>,
    pub trainer: Trainer,
    pub judge: Judge,
    pub watch: Watch,
    /// Until it has, files that cannot be written end the run.
    pub has_saved: bool,
}

impl Run<'_> {
    /// Takes the steps from `first` on, and returns the mean time of one in milliseconds.
    pub fn train(&mut self, first: u64, save_every: Duration) -> Outcome<Option<f64>> {
        let Recipe { steps, seed, blocks, batch, .. } = self.recipe;
        let mut batches = Batches::new(self.data, seed, blocks, batch);
        let (bar, mut log) = (progress::bar(steps, "steps").with_position(first), Log::start());
        // The clock stops for saves and for validation.
        let (mut started, mut saved, mut validated) = (Instant::now(), None, None);
        for step in first..steps {
            if interrupt::check().is_err() {
                self.watch.finish()?;
                return self.save().and(Err(Failure::Interrupted));
            }
            self.trainer.optimizer_mut().set_lr_factor(self.recipe.schedule().factor(step))?;
            self.trainer.step(batches.get(step)?)?;
            self.watch.follow(&self.trainer)?;

            let taken = step + 1;
            let is_tenth = 10 * taken / steps > 10 * step / steps;
            let validation = self.validation.as_ref().filter(|_| Validation::is_due(taken));
            // An early first save finds a full disk before hours are spent.
            let is_to_save = saved.is_none_or(|(at, gap): (Instant, _)| at.elapsed() >= gap);
            if is_tenth || validation.is_some() || is_to_save {
                self.watch.catch_up()?;
            }
            let paused = Instant::now();
            if let Some(validation) = validation.filter(|_| self.watch.bad_streak == 0) {
                judge::require_finite(&self.trainer)?;
                let fvu = *validated.insert(validation.sample_fvu(&self.trainer)?);
                self.watch.history.set_validation(taken, fvu);
            }
            if is_to_save && self.watch.bad_streak == 0 {
                let is_saved = self.try_to_save(&bar)?;
                let gap = if is_saved { save_every } else { save_every.min(RETRY) };
                saved = Some((Instant::now(), gap));
            }
            started += paused.elapsed();

            bar.set_position(taken);
            if let Some(metrics) = &self.watch.latest {
                let rate =
                    ((taken - first) * batches.rows) as f64 / started.elapsed().as_secs_f64();
                let figures = describe(metrics, validated, rate);
                log.tell(&bar, is_tenth, || format!("step {taken}/{steps}: {figures}"));
                bar.set_message(figures + ", ");
            }
        }
        self.watch.finish()?;
        Ok((steps > first).then(|| 1e3 * started.elapsed().as_secs_f64() / (steps - first) as f64))
    }

    /// The run's last save.
    fn save(&mut self) -> Outcome {
        match self.judge.judge(&self.trainer)? {
            Verdict::Fit(fvu) => self.write(fvu),
            Verdict::Diverged(why) => Err(Failure::Message(format!("{why}: lower --lr"))),
        }
    }

    /// Saves if the weights are fit and the files can be written just now, and says whether it did.
    fn try_to_save(&mut self, bar: &ProgressBar) -> Outcome<bool> {
        let cause = match self.judge.judge(&self.trainer)? {
            Verdict::Diverged(why) => why,
            Verdict::Fit(fvu) => match self.write(fvu) {
                Err(Failure::Message(cause)) if self.has_saved => cause,
                written => return written.map(|()| true),
            },
        };
        bar.suspend(|| note(format_args!("warning: not saved, and will try again: {cause}")));
        Ok(false)
    }

    fn write(&mut self, fvu: f64) -> Outcome {
        self.folder.save(&self.trainer, &self.recipe, self.data)?;
        self.judge.keep(fvu);
        self.folder.save_history(&self.watch.history)?;
        self.has_saved = true;
        Ok(())
    }

    /// Saves, scores the model on all of the data, and prints the last line.
    pub fn conclude(mut self, engine: &Engine, step_ms: Option<f64>, json: bool) -> Outcome {
        self.save()?;
        let Self { folder, recipe, data, medians, validation, trainer, mut watch, .. } = self;
        let (Recipe { atoms, top, steps, .. }, out) = (&recipe, &folder.path);
        let report = trainer.metrics().wait()?.report;
        // The model takes the trainer's place in memory.
        drop(trainer);
        engine.wait()?;
        let model = Autoencoder::open(out)?;
        let mut fit = evaluate(engine, &model, data, &medians)?;
        let (fvu, dead) = (fit.fvu(), fit.dead());
        if fvu.is_nan() || fvu > HOPELESS.into() {
            return Err(Failure::Message(format!(
                "the run diverged, to an fvu of {fvu:.1e}: lower --lr"
            )));
        }
        if fvu >= 1.0 && report.applied >= 100 {
            note("the model does no better than the mean: try another --lr");
        }
        let mut held_out = validation.map(|rows| rows.evaluate(engine, &model)).transpose()?;
        let median = held_out.as_mut().unwrap_or(&mut fit).median_row_fvu();
        if !median.is_finite() {
            note("most rows are the same, as padding is, so there is no median row fvu");
        }
        let validation_fvu = held_out.map(|fit| fit.fvu());
        if let Some(fvu) = validation_fvu {
            watch.history.set_validation(*steps, fvu);
            folder.save_history(&watch.history)?;
        }

        if json {
            let mut line = json!({
                "backend": engine.backend().to_string(), "fvu": fvu, "median_row_fvu": median,
                "dead": dead, "atoms": atoms, "top": top, "rows": data.rows(),
                "dropped": data.dropped(), "width": data.width(), "steps": steps,
                "skipped": report.skipped, "step_ms": step_ms, "out": out.to_string_lossy(),
            });
            if let Some(fvu) = validation_fvu {
                line["validation_fvu"] = fvu.into();
            }
            return print_line(line);
        }
        if report.skipped > 0 {
            note(format_args!("{} steps were skipped", report.skipped));
        }
        let validation =
            validation_fvu.map_or(String::new(), |fvu| format!("validation fvu {fvu:.4}, "));
        let median = if median.is_finite() { format!("{median:.4}") } else { "-".into() };
        let picture = if data.patches().is_some() { ", with atoms.png" } else { "" };
        print_line(format_args!(
            "fvu {fvu:.4} after {steps} steps, {dead} of {atoms} atoms dead; \
             {validation}median row fvu {median}; saved in {out:?}{picture}"
        ))
    }
}

fn describe(
    Metrics { fvu, dead, report, .. }: &Metrics,
    validated: Option<f64>,
    rate: f64,
) -> String {
    let fvu = fvu.map_or("-".into(), |fvu| format!("{fvu:.4}"));
    let validated = validated.map_or(String::new(), |fvu| format!("validation {fvu:.4}, "));
    let skipped =
        if report.skipped > 0 { format!("{} skipped, ", report.skipped) } else { String::new() };
    format!("fvu {fvu}, {validated}{dead} dead, {skipped}{rate:.0} rows/s")
}
