//! `wgfuse encode`

use std::{ops::ControlFlow, path::PathBuf};

use clap::Args;
use wgfuse::run::{Evaluation, Event};

use crate::{
    data::ModelAndData,
    options::Options,
    output::{Outcome, note},
    progress::Progress,
    results::Results,
};

#[derive(Args)]
pub struct Encode {
    #[command(flatten)]
    given: ModelAndData,
    /// Encode only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Write the codes here, as arrays in FILE.npz or else as lines of JSON; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Encode {
    pub fn run(self, options: &Options) -> Outcome {
        let ((model, data, inputs), engine) = (self.given.open()?, options.engine()?);
        let top = model.thresholds().is_none().then(|| model.top());
        let mut results =
            Results::start(self.out.as_deref(), options.json, &inputs, model.atoms(), top)?;
        let (mut progress, mut written) = (Progress::new(), Ok(()));
        let data = data.first(self.limit.unwrap_or(usize::MAX));
        let evaluation = model.evaluate(&engine, data, |event| {
            if let Event::Encoded { first, codes, .. } = event {
                written = progress
                    .bar
                    .suspend(|| results.write(first as u64.., &mut codes.iter(), u64::from));
            }
            if written.is_ok() { progress.show(event) } else { ControlFlow::Break(()) }
        });
        written?;
        let Evaluation { rows, fvu, mean_active, .. } = evaluation?;
        results.finish()?;

        let active = format!("{mean_active:.1} active atoms a row");
        let figures = match (rows, fvu) {
            (0, _) => String::new(),
            (_, fvu) if fvu.is_finite() => format!(": fvu {fvu:.4}, {active}"),
            _ => format!(": {active}"),
        };
        note(format_args!("encoded {rows} rows on {engine}{figures}"));
        Ok(())
    }
}
