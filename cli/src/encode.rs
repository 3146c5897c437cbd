//! `wgfuse encode`

use std::{ops::ControlFlow, path::PathBuf};

use clap::Args;
use wgfuse::{
    Evaluation,
    run::{Data, Event},
};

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
    /// What a transcoder should give for each row, to measure its fvu; a file or a folder, as DATA is
    #[arg(long, value_name = "ARRAY")]
    targets: Option<PathBuf>,
    /// Encode only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Write the codes here, as arrays in FILE.npz or else as lines of JSON; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Encode {
    pub fn run(self, options: &Options) -> Outcome {
        let ((model, data, mut inputs), engine) = (self.given.open()?, options.engine()?);
        let targets = self.targets.map(|name| Data::open([name])).transpose()?;
        inputs.extend(targets.iter().flat_map(Data::paths).map(PathBuf::from));
        let top = model.thresholds().is_none().then(|| model.top());
        let mut results =
            Results::start(self.out.as_deref(), options.json, &inputs, model.atoms(), top)?;
        let (mut progress, mut written) = (Progress::new(), Ok(()));
        let limit = self.limit.unwrap_or(usize::MAX);
        let (data, targets) = (data.first(limit), targets.map(|targets| targets.first(limit)));
        let lacks_targets = model.is_transcoder() && targets.is_none();
        let evaluation = model.evaluate(&engine, data, targets, None, |event| {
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
            (_, Some(fvu)) => format!(": fvu {fvu:.4}, {active}"),
            _ if lacks_targets => format!(": {active}; a transcoder's fvu needs --targets"),
            _ => format!(": {active}"),
        };
        note(format_args!("encoded {rows} rows on {engine}{figures}"));
        Ok(())
    }
}
