//! A whole training run.

use std::{io::ErrorKind, path::PathBuf, time::Duration};

use pyo3::{exceptions::PyFileExistsError, prelude::*};
use wgfuse::{
    Error,
    run::{Data, Folder, Run, Settings},
};

use crate::{
    buffers::Rows,
    engine::Engine,
    error::{Result, invalid},
    observer,
};

#[derive(FromPyObject)]
pub enum Part {
    Rows(Rows),
    Name(PathBuf),
}

impl Part {
    fn name(&self) -> Option<&PathBuf> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

/// The rows of some parts, one after another.
pub fn data(parts: &[Part]) -> Result<Data<'_>> {
    // Files are opened together, so that few of them are held open.
    let runs = parts.chunk_by(|a, b| a.name().and(b.name()).is_some());
    let mut all = runs.map(|run| match run {
        [Part::Rows(rows)] => rows.matrix().map(Data::from),
        names => Ok(Data::open(names.iter().filter_map(Part::name))?),
    });
    let first = all.next().ok_or_else(|| invalid("the data must have an array or a path"))??;
    all.try_fold(first, |data, next| Ok(data.followed_by(next?)))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    out: Option<PathBuf>,
    resume: bool,
    overwrite: bool,
    save_every: f64,
    atoms: Option<usize>,
    top: Option<usize>,
    architecture: Option<String>,
    steps: Option<u64>,
    batch: Option<u64>,
    lr: Option<f64>,
    seed: Option<u64>,
    rule: Option<String>,
    state: Option<String>,
    schedule: Option<String>,
    warm_up: Option<u64>,
    clip_norm: Option<f64>,
    auxiliary_weight: Option<f64>,
    dead_after: Option<u32>,
    patch: Option<usize>,
    drop_outliers: Option<f64>,
}

impl Options {
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        settings.atoms = self.atoms;
        settings.top = self.top;
        settings.architecture = self.architecture.as_deref().map(str::parse).transpose()?;
        settings.steps = self.steps;
        settings.batch = self.batch;
        settings.lr = self.lr;
        settings.seed = self.seed;
        settings.rule.clone_from(&self.rule);
        settings.state = self.state.as_deref().map(str::parse).transpose()?;
        settings.schedule = self.schedule.as_deref().map(str::parse).transpose()?;
        settings.warm_up = self.warm_up;
        settings.clip_norm = self.clip_norm;
        settings.auxiliary_weight = self.auxiliary_weight;
        settings.dead_after = self.dead_after;
        settings.patch = self.patch;
        settings.drop_outliers = self.drop_outliers;
        settings.validate()?;
        Ok(settings)
    }

    fn folder(&self) -> Result<Folder> {
        let folder = match (&self.out, self.resume, self.overwrite) {
            (None, false, false) => Folder::numbered("wgfuse-run"),
            (Some(out), false, false) => Folder::vacant(out),
            (Some(out), true, false) => Folder::resuming(out),
            (Some(out), false, true) => Folder::overwriting(out),
            _ => return Err(invalid("resume and overwrite each need out, and do not go together")),
        };
        folder.map_err(|error| match &error {
            Error::Io { cause, .. } if cause.kind() == ErrorKind::AlreadyExists => {
                let advice = "pass resume=True, overwrite=True or another out";
                PyFileExistsError::new_err(format!("{error}: {advice}")).into()
            }
            _ => error.into(),
        })
    }
}

/// Gives the run's folder, and its summary in JSON.
#[pyfunction]
pub fn train(
    engine: &Engine,
    parts: Vec<Part>,
    validation: Option<Vec<Part>>,
    options: Options,
    hear: &Bound<'_, PyAny>,
) -> Result<(PathBuf, String)> {
    let settings = options.settings()?;
    let save_every = Duration::try_from_secs_f64(options.save_every.clamp(f64::MIN, 1e15));
    let save_every = save_every.map_err(|_| invalid("save_every must be at least 0"))?;
    observer::watch(hear, |observe| {
        let (data, validation) = (data(&parts)?, validation.as_deref().map(data).transpose()?);
        let folder = options.folder()?;
        let out = folder.path().to_owned();
        let mut run = Run::new(folder, data).settings(settings).save_every(save_every);
        if let Some(validation) = validation {
            run = run.validation(validation);
        }
        Ok((out, serde_json::json!(run.fit(engine.engine()?, observe)?).to_string()))
    })
}
