//! What long work tells its caller as it goes.

use std::{fmt, ops::ControlFlow, path::PathBuf};

use super::history::Point;
use crate::{Error, Metrics, Result, Shortlists, Trainer, autoencoder::spread::Outliers};

/// News of a run, or of a pass over some data. An observer that answers with `Break` ends the work
/// with [`Error::Interrupted`], after a run has saved itself.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Event<'a> {
    /// A pass over the data called `label` has read `done` of its `rows`. Each starts with 0.
    #[non_exhaustive]
    Read { label: &'static str, done: usize, rows: usize },
    /// `count` of its `rows` are left out, for a norm above `limit`.
    #[non_exhaustive]
    Dropped { label: &'static str, count: usize, rows: usize, limit: f32 },
    /// The `codes` of the rows from `first` on, in [`Autoencoder::evaluate`](crate::Autoencoder::evaluate).
    #[non_exhaustive]
    Encoded { first: usize, codes: &'a Shortlists },
    /// Training starts or resumes, after `step` of its `steps`, on `rows` rows from so many `files`.
    #[non_exhaustive]
    Started { trainer: &'a Trainer, rows: usize, files: usize, step: u64, steps: u64 },
    /// `step` steps have been submitted. The `metrics` may be a few steps behind, but are not at a
    /// `milestone`, which each tenth of the run is. The validation's FVU is the last one measured.
    #[non_exhaustive]
    Stepped {
        step: u64,
        milestone: bool,
        metrics: Option<&'a Metrics>,
        validation_fvu: Option<f64>,
        rows_per_second: f64,
    },
    /// The checkpoint and the model have been written. For pictures, `patch` is a patch's side.
    #[non_exhaustive]
    Saved { trainer: &'a Trainer, patch: Option<usize> },
    /// `metrics.jsonl` has been written, with these points.
    Recorded(&'a [Point]),
    /// Something that the user should know.
    Warning(Warning),
}

/// Something amiss that does not end the work. It prints as a sentence.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Warning {
    /// `count` of the `rows` of the data called `label` hold this `share` of its variance. Past two
    /// million rows, that `is_estimated` from a sample.
    #[non_exhaustive]
    Outliers { label: &'static str, count: usize, rows: usize, share: f64, is_estimated: bool },
    /// `count` of a [stream](super::Stream)'s first so many `batches` have trained nothing.
    #[non_exhaustive]
    Skipped { count: u64, batches: u64 },
    /// This file of the validation data is trained on too.
    NotHeldOut(PathBuf),
    /// A periodic save failed, or was refused, and will be tried again.
    NotSaved(Error),
    /// A run of 100 steps or more has ended with an FVU of at least 1.
    NoBetterThanTheMean,
}

impl Warning {
    pub(super) fn outliers(
        label: &'static str,
        Outliers { count, rows, share, is_estimated }: Outliers,
    ) -> Self {
        Self::Outliers { label, count, rows, share, is_estimated }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outliers { label, count, rows, share, is_estimated } => write!(
                f,
                "{}{count} of the {rows} rows of {label} hold {:.0}% of its variance, so its fvu \
                 says little of the other rows",
                if *is_estimated { "about " } else { "" },
                (100.0 * share).floor()
            ),
            Self::Skipped { count, batches } => write!(
                f,
                "{count} of the {batches} batches so far were skipped, for a number that is not \
                 finite, or for want of two rows that differ and are no outliers"
            ),
            Self::NotHeldOut(path) => {
                write!(f, "{path:?} is trained on too, so its rows are not held out")
            }
            Self::NotSaved(cause) => write!(f, "not saved, and will try again: {cause}"),
            Self::NoBetterThanTheMean => f.write_str("the model does no better than the mean"),
        }
    }
}

/// The caller's observer, and whether it has asked to stop.
pub(super) struct Observer<'a> {
    observe: &'a mut dyn FnMut(Event<'_>) -> ControlFlow<()>,
    has_stopped: bool,
}

impl<'a> Observer<'a> {
    pub fn new(observe: &'a mut dyn FnMut(Event<'_>) -> ControlFlow<()>) -> Self {
        Self { observe, has_stopped: false }
    }

    pub fn tell(&mut self, event: Event<'_>) {
        self.has_stopped |= (self.observe)(event).is_break();
    }

    pub fn warn(&mut self, warning: Option<Warning>) {
        if let Some(warning) = warning {
            self.tell(Event::Warning(warning));
        }
    }

    /// Fails if it has asked to stop.
    pub fn check(&self) -> Result<()> {
        if self.has_stopped { Err(Error::Interrupted) } else { Ok(()) }
    }
}
