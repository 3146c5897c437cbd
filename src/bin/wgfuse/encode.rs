//! `wgfuse encode`

use std::path::PathBuf;

use clap::Args;

use crate::{
    Options,
    fit::Fit,
    model::{self, ModelAndData},
    output::{Outcome, note},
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
        let (model, source) = self.given.open()?;
        let (data, engine) = (model::data_for(&model, &source)?, options.engine()?);
        let rows = self.limit.unwrap_or(usize::MAX).min(data.rows());

        let (inputs, top) =
            (self.given.inputs(&source), model.thresholds().is_none().then(|| model.top()));
        let mut results =
            Results::start(self.out.as_deref(), options.json, &inputs, model.atoms(), top)?;
        let mut fit = Fit::new(&model, rows, None);
        model::stream_codes(&engine, &model, (&data, rows), |first, batch, codes, bar| {
            fit.add(batch, codes)?;
            bar.suspend(|| results.write(first, &mut codes.iter()))
        })?;
        results.finish()?;

        fit.spread.warn_of_outliers(&data, "");
        let active = format!("{:.1} active atoms a row", fit.mean_active());
        let figures = match (rows, fit.fvu()) {
            (0, _) => String::new(),
            (_, fvu) if fvu.is_finite() => format!(": fvu {fvu:.4}, {active}"),
            _ => format!(": {active}"),
        };
        note(format_args!("encoded {rows} rows on {engine}{figures}"));
        Ok(())
    }
}
