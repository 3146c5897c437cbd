//! `wgfuse encode`

use std::path::PathBuf;

use clap::Args;
use wgfuse::Autoencoder;

use crate::{
    Options,
    data::{DataName, Source},
    output::{Failure, Outcome, note},
    results::Results,
};

#[derive(Args)]
pub struct Encode {
    /// A folder with cfg.json and sae.safetensors, from wgfuse or from sparsify
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    #[command(flatten)]
    data: DataName,
    /// Encode only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Write the codes here, as arrays in FILE.npz or else as lines of JSON; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Encode {
    pub fn run(self, options: &Options) -> Outcome {
        let (model, source) = (Autoencoder::open(&self.model)?, self.data.open()?);
        let data = source.data(source.side_for(model.width()))?;
        if data.width() != model.width() {
            let (ours, theirs) = (data.width(), model.width());
            return Err(Failure::Message(format!(
                "the data has width {ours}, but the model has width {theirs}"
            )));
        }
        let engine = options.engine()?;
        let (encoder, rows) = (model.encoder(&engine)?, data.rows());
        let rows = self.limit.map_or(rows, |limit| limit.min(rows));

        let inputs = crate::train::FILES.iter().map(|file| self.model.join(file));
        let mut inputs = Vec::from_iter(inputs.chain(self.data.path));
        if let Source::Array(array) = &source {
            inputs.extend(array.paths());
        }
        let (atoms, top) = (model.atoms(), Some(model.top()));
        let mut results = Results::start(self.out.as_deref(), options.json, &inputs, atoms, top)?;
        data.stream(rows, |first, batch, bar| {
            let codes = encoder.encode(batch)?;
            bar.suspend(|| results.write(first, &mut codes.iter()))
        })?;
        results.finish()?;
        note(format_args!("encoded {rows} rows on {engine}"));
        Ok(())
    }
}
