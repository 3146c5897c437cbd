//! A run's folder: its checkpoint, its model and its picture.

use std::{
    io::Cursor,
    path::{Path, PathBuf},
};

use wgfuse::{Autoencoder, Checkpoint, Trainer, io::AtomicFile};

use super::recipe::Recipe;
use crate::{
    data::Data,
    output::{Failure, Outcome},
};

const CHECKPOINT: &str = "checkpoint.safetensors";
const PICTURE: &str = "atoms.png";
const FILES: [&str; 4] = [CHECKPOINT, "sae.safetensors", "cfg.json", PICTURE];
const NOTE: &str = "wgfuse.train";

pub struct Folder(pub PathBuf);

impl Folder {
    /// The first of `wgfuse-run`, `wgfuse-run-2` and so on that does not exist.
    pub fn unused() -> Self {
        let numbered = (2_u64..).map(|number| format!("wgfuse-run-{number}"));
        let mut names = ["wgfuse-run".into()].into_iter().chain(numbered);
        Self(names.find(|name| !Path::new(name).exists()).unwrap_or_default().into())
    }

    pub fn require_vacant(&self) -> Outcome {
        match FILES.iter().find(|file| self.0.join(file).exists()) {
            None => Ok(()),
            Some(file) => Err(Failure::Message(format!(
                "{:?} already holds a run's {file}: pass --resume, --overwrite or another --out",
                self.0
            ))),
        }
    }

    pub fn open(&self) -> Outcome<(Checkpoint, Recipe)> {
        let path = self.0.join(CHECKPOINT);
        let checkpoint = Checkpoint::open(&path)?;
        match checkpoint.note(NOTE).and_then(|text| serde_json::from_str(text).ok()) {
            Some(recipe) => Ok((checkpoint, recipe)),
            None => Err(Failure::Message(format!("{path:?} was not written by wgfuse train"))),
        }
    }

    /// Writes all its files, each atomically and the checkpoint first, and returns the model.
    pub fn save(
        &self,
        trainer: &Trainer,
        recipe: &Recipe,
        data: &Data<'_>,
    ) -> Outcome<Autoencoder> {
        let failed = |cause| Failure::Message(format!("{:?}: {cause}", self.0));
        std::fs::create_dir_all(&self.0).map_err(failed)?;
        let model = trainer.autoencoder().wait()?;
        if !model.encoder_weights().iter().chain(model.decoder_weights()).all(|x| x.is_finite()) {
            return Err(Failure::Message("the weights overflowed: lower --lr".into()));
        }
        let note = serde_json::json!(recipe).to_string();
        trainer.checkpoint().wait()?.with_note(NOTE, &note)?.save(self.0.join(CHECKPOINT))?;
        model.save(&self.0)?;

        let path = self.0.join(PICTURE);
        if let Data::Picture(patches) = data {
            let mut png = Cursor::new(Vec::new());
            let drawn =
                patches.draw(model.decoder_weights()).write_to(&mut png, image::ImageFormat::Png);
            drawn.map_err(|cause| failed(std::io::Error::other(cause)))?;
            let mut file = AtomicFile::create(path)?;
            file.append(png.get_ref())?;
            file.commit()?;
        } else if path.exists() {
            // It is of the run that this one has overwritten.
            std::fs::remove_file(path).map_err(failed)?;
        }
        Ok(model)
    }
}
