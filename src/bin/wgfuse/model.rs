//! A saved model, and running one over data.

use std::path::PathBuf;

use clap::Args;
use indicatif::ProgressBar;
use wgfuse::{Autoencoder, Engine, Matrix, Shortlists};

use crate::{
    data::{Data, DataNames, Decoding, Source},
    output::Outcome,
};

/// The files that a model's folder may have, besides a run's.
const OTHER_FILES: [&str; 2] = ["sae_weights.safetensors", "params.npz"];

#[derive(Args)]
pub struct ModelAndData {
    /// A model's folder, from wgfuse, sparsify or SAELens; or Gemma Scope's params.npz
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    #[command(flatten)]
    data: DataNames,
}

impl ModelAndData {
    pub fn open(&self) -> Outcome<(Autoencoder, Source)> {
        Ok((Autoencoder::open(&self.model)?, self.data.open(Decoding::Composited)?))
    }

    /// The files that no output may replace.
    pub fn inputs(&self, source: &Source) -> Vec<PathBuf> {
        let files =
            crate::train::FILES.iter().chain(&OTHER_FILES).map(|file| self.model.join(file));
        files.chain([self.model.clone()]).chain(source.paths()).collect()
    }
}

/// The source's rows, if they suit the model.
pub fn data_for<'a>(model: &Autoencoder, source: &'a Source) -> Outcome<Data<'a>> {
    let data = source.data("the data", source.side_for(model.width()))?;
    data.require_width(model.width(), "the model").map(|()| data)
}

/// Hands over the first `rows` rows in batches, each after its first row's place and with its codes.
pub fn stream_codes(
    engine: &Engine,
    model: &Autoencoder,
    (data, rows): (&Data<'_>, usize),
    mut each: impl FnMut(usize, Matrix<'_>, &Shortlists, &ProgressBar) -> Outcome,
) -> Outcome {
    /// The most slots in a batch's codes. One row of a JumpReLU model may take one for each atom.
    const SLOTS: usize = 1 << 24;
    let (encoder, most) = (model.encoder(engine)?, (SLOTS / model.top()).max(1));
    data.stream(rows, |first, batch, bar| {
        (0..batch.rows()).step_by(most).try_for_each(|start| {
            let part = batch.slice(start..batch.rows().min(start + most))?;
            each(first + start, part, &encoder.encode(part)?, bar)
        })
    })
}
