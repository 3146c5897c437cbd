//! `wgfuse train`

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Command};
use serde_json::json;
use wgfuse::{
    Architecture, Decay, Error, Precision,
    run::{Data, Folder, Run, Settings, Summary},
};

use crate::{
    data::DataNames,
    interrupt,
    options::{Options, rule_names},
    output::{Failure, Outcome, note, print_line, usage},
    progress::Progress,
    report::Report,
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

/// Whatever is left out takes its default or, on resuming, the run's own value.
#[derive(Args)]
#[command(next_help_heading = "Settings, which a resumed run remembers")]
struct Request {
    /// Atoms in the dictionary [default: 8 times the width; 128 for a picture]
    #[arg(long, value_name = "K")]
    atoms: Option<usize>,
    /// The most atoms in a row's code [default: a 16th of the width, from 1 to 32; 3 for a picture]
    #[arg(long, value_name = "S")]
    top: Option<usize>,
    /// topk, or batchtopk, under which S is the codes' mean length [default: topk]
    #[arg(long, value_name = "NAME")]
    architecture: Option<Architecture>,
    /// Steps in all; a resumed run may be given more [default: 1000]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Rows in a step, or all of them if they are fewer [default: 1024]
    #[arg(long, value_name = "B")]
    batch: Option<u64>,
    /// The learning rate [default: 0.001; 0.01 for a picture]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    lr: Option<f64>,
    /// Fixes the first atoms and the order of the rows [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The update rule [default: adam]
    #[arg(long, value_parser = rule_names())]
    rule: Option<String>,
    /// The precision of the moments: f32, bf16 or int8 [default: f32]
    #[arg(long)]
    state: Option<Precision>,
    /// How the learning rate falls to the last step: constant, linear or cosine [default: constant]
    #[arg(long)]
    schedule: Option<Decay>,
    /// Steps over which the learning rate first rises [default: 0]
    #[arg(long, value_name = "N")]
    warm_up: Option<u64>,
    /// A limit on the gradients' norm
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    clip_norm: Option<f64>,
    /// The weight of the loss that revives dead atoms; 0.03 is usual [default: 0; 0.3 for a picture]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    auxiliary_weight: Option<f64>,
    /// Rows after which an unfired atom is dead [default: all the data, from 10,000 to 1,000,000;
    /// 3,000 for a picture]
    #[arg(long, value_name = "ROWS")]
    dead_after: Option<u32>,
    /// The side of a picture's patches, in pixels [default: 8]
    #[arg(long, value_name = "N")]
    patch: Option<usize>,
    /// Leave out the rows whose norm is above F times the median, as first tokens' may be
    #[arg(long, value_name = "F")]
    drop_outliers: Option<f64>,
}

impl Request {
    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.atoms = self.atoms;
        settings.top = self.top;
        settings.steps = self.steps;
        settings.batch = self.batch;
        settings.lr = self.lr;
        settings.seed = self.seed;
        settings.rule.clone_from(&self.rule);
        settings.state = self.state;
        settings.schedule = self.schedule;
        settings.architecture = self.architecture;
        settings.warm_up = self.warm_up;
        settings.clip_norm = self.clip_norm;
        settings.auxiliary_weight = self.auxiliary_weight;
        settings.dead_after = self.dead_after;
        settings.patch = self.patch;
        settings.drop_outliers = self.drop_outliers;
        settings
    }
}

impl Train {
    pub fn run(self, options: &Options) -> Outcome {
        let settings = self.request.settings();
        settings.validate().map_err(usage)?;
        interrupt::defer()?;
        let folder = match &self.out {
            None => Folder::numbered("wgfuse-run"),
            Some(out) if self.resume => Folder::resuming(out),
            Some(out) if self.overwrite => Folder::overwriting(out),
            Some(out) => Folder::vacant(out),
        };
        let folder = folder.map_err(with_advice)?;
        let (out, engine) = (folder.path().to_owned(), options.engine()?);
        let mut run = Run::new(folder, self.data.open()?)
            .settings(settings)
            .save_every(Duration::from_secs(self.save_every));
        if let Some(name) = &self.validate {
            run = run.validation(Data::open([name])?);
            self.warn_of_a_pattern(name);
        }
        interrupt::defer_hangup()?;

        let mut report =
            Report { out: &out, progress: Progress::new(), steps: None, has_picture: false };
        let ended = run.fit(&engine, |event| report.show(event));
        drop(report.progress);
        if let (Err(Error::Interrupted), Some(_)) = (&ended, report.steps) {
            let data = String::from_iter(self.data.names.iter().map(|name| format!("{name:?} ")));
            let validate =
                self.validate.map_or(String::new(), |name| format!("--validate {name:?} "));
            note(format_args!(
                "saved; go on with wgfuse train {data}{validate}--resume --out {out:?}"
            ));
        }
        let summary = ended.map_err(with_advice)?;
        if summary.median_row_fvu.is_none() {
            note("most rows are the same, as padding is, so there is no median row fvu");
        }
        if !options.json {
            return print_summary(&summary, &out, report.has_picture);
        }
        let mut line = json!(summary);
        line["backend"] = engine.backend().to_string().into();
        line["out"] = out.to_string_lossy().into();
        print_line(line)
    }

    /// The shell may have expanded a pattern after `--validate`, which takes only the first name.
    fn warn_of_a_pattern(&self, validation: &Path) {
        let is_beside = |name: &PathBuf| name.parent() == validation.parent();
        if let [first, .., last] = &self.data.names[..]
            && is_beside(last)
            && !is_beside(first)
        {
            note(format_args!(
                "warning: {last:?} is trained on, since --validate takes one file or folder"
            ));
        }
    }
}

/// An error in the terms of the command's flags.
fn with_advice(error: Error) -> Failure {
    let flags = Request::augment_args(Command::new(""));
    let is_flag = |name: &str| flags.get_arguments().any(|flag| flag.get_id() == name);
    Failure::Message(match error {
        Error::Setting { name, problem, .. } if is_flag(name) => {
            format!("--{} {problem}", name.replace('_', "-"))
        }
        Error::Io { ref cause, .. } if cause.kind() == ErrorKind::AlreadyExists => {
            format!("{error}: pass --resume, --overwrite or another --out")
        }
        Error::Diverged(_) => format!("{error}: lower --lr"),
        _ => return error.into(),
    })
}

fn print_summary(summary: &Summary, out: &Path, has_picture: bool) -> Outcome {
    let Summary { fvu, steps, dead, atoms, skipped, median_row_fvu: median, .. } = *summary;
    if skipped > 0 {
        note(format_args!("{skipped} steps were skipped"));
    }
    let validation =
        summary.validation_fvu.map_or(String::new(), |fvu| format!("validation fvu {fvu:.4}, "));
    let median = median.map_or("-".into(), |median| format!("{median:.4}"));
    let picture = if has_picture { ", with atoms.png" } else { "" };
    print_line(format_args!(
        "fvu {fvu:.4} after {steps} steps, {dead} of {atoms} atoms dead; \
         {validation}median row fvu {median}; saved in {out:?}{picture}"
    ))
}
