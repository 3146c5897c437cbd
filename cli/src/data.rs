//! The DATA of `train`, `encode` and `features`, and the model that the last two run on it.

use std::path::{Path, PathBuf};

use clap::Args;
use wgfuse::{
    Autoencoder,
    run::{self, Data},
};

use crate::output::{Outcome, note};

#[derive(Args)]
pub struct DataNames {
    /// FILE[:NAME] in npy, npz, safetensors or fvecs, whose last axis is a row; or a PNG or JPEG to
    /// cut into patches; or a FOLDER[:NAME] of either [default: a picture that wgfuse draws]
    #[arg(value_name = "DATA")]
    pub names: Vec<PathBuf>,
}

impl DataNames {
    pub fn open(&self) -> Outcome<Data<'static>> {
        if self.names.is_empty() {
            note("no DATA was given: using the built-in picture");
            return Ok(Data::built_in_picture());
        }
        Ok(Data::open(&self.names)?)
    }
}

#[derive(Args)]
pub struct ModelAndData {
    /// A model's folder, from wgfuse, sparsify, SAELens or Gemma Scope
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// The model is a transcoder, though its files do not say so, as Gemma Scope 1's do not
    #[arg(long)]
    transcoder: bool,
    #[command(flatten)]
    data: DataNames,
}

impl ModelAndData {
    /// Also gives the files that no output may replace.
    pub fn open(&self) -> Outcome<(Autoencoder, Data<'static>, Vec<PathBuf>)> {
        let (model, data) = (Autoencoder::open(&self.model)?, self.data.open()?);
        let model = if self.transcoder { model.into_transcoder() } else { model };
        let files = run::FILES.iter().chain(&Autoencoder::FILES);
        let files = files.map(|file| self.model.join(file)).chain([self.model.clone()]);
        let inputs = files.chain(data.paths().map(Path::to_owned)).collect();
        Ok((model, data, inputs))
    }
}
