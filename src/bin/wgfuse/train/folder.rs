//! A run's folder: its checkpoint, its model, its history and its pictures.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Cursor},
    path::{Path, PathBuf},
};

use wgfuse::{CheckpointFile, Trainer, io::AtomicFile};

use super::{curves, history::History, recipe::Recipe};
use crate::{
    data::Data,
    output::{Failure, Outcome, failed},
};

const CHECKPOINT: &str = "checkpoint.safetensors";
const PICTURE: &str = "atoms.png";
const METRICS: &str = "metrics.jsonl";
const CURVES: &str = "curves.svg";
pub const FILES: [&str; 6] = [CHECKPOINT, "sae.safetensors", "cfg.json", PICTURE, METRICS, CURVES];
const NOTE: &str = "wgfuse.train";
const LOCK: &str = ".lock";

/// A folder that no other run can use while this one does.
pub struct Folder {
    pub path: PathBuf,
    /// Whether this run made it, and so removes it if it saves nothing.
    new: bool,
    _lock: File,
}

impl Folder {
    /// Takes this folder, or else makes the first of `wgfuse-run`, `wgfuse-run-2` and so on.
    pub fn claim(path: Option<&Path>) -> Outcome<Self> {
        let (path, new) = match path {
            Some(path) => (path.to_owned(), !path.exists()),
            None => (make_unused().map_err(|cause| failed(Path::new("."), cause))?, true),
        };
        let lock = fs::create_dir_all(&path).and_then(|()| File::create(path.join(LOCK)));
        let lock = lock.map_err(|cause| failed(&path, cause))?;
        // A file system that has no locks is no reason to stop.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Failure::Message(format!("another run is using {path:?}")));
        }
        Ok(Self { path, new, _lock: lock })
    }

    pub fn require_vacant(&self) -> Outcome {
        match FILES.iter().find(|file| self.path.join(file).exists()) {
            None => Ok(()),
            Some(file) => Err(Failure::Message(format!(
                "{:?} already holds a run's {file}: pass --resume, --overwrite or another --out",
                self.path
            ))),
        }
    }

    pub fn open(&self) -> Outcome<(CheckpointFile, Recipe)> {
        let path = self.path.join(CHECKPOINT);
        let checkpoint = CheckpointFile::open(&path)?;
        match checkpoint.note(NOTE).and_then(|text| serde_json::from_str(text).ok()) {
            Some(recipe) => Ok((checkpoint, recipe)),
            None => Err(Failure::Message(format!("{path:?} was not written by wgfuse train"))),
        }
    }

    /// What it has of the first so many steps.
    pub fn history(&self, steps: u64) -> Outcome<History> {
        let path = self.path.join(METRICS);
        match fs::read(&path) {
            Ok(bytes) => Ok(History::parse(&String::from_utf8_lossy(&bytes), steps)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(History::default()),
            Err(cause) => Err(failed(&path, cause)),
        }
    }

    pub fn save_history(&self, history: &History) -> Outcome {
        self.write(METRICS, history.to_text().as_bytes())?;
        let curves = curves::draw(&history.points);
        self.write(
            CURVES,
            curves.map_err(|cause| failed(&self.path.join(CURVES), cause))?.as_bytes(),
        )
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Outcome {
        let mut file = AtomicFile::create(self.path.join(name))?;
        file.append(bytes)?;
        Ok(file.commit()?)
    }

    /// Writes the checkpoint and then the model, each file atomically.
    pub fn save(&self, trainer: &Trainer, recipe: &Recipe, data: &Data<'_>) -> Outcome {
        /// The most atoms in the picture.
        const DRAWN: usize = 4096;
        let note = serde_json::json!(recipe).to_string();
        trainer.save(self.path.join(CHECKPOINT), &[(NOTE, &note)])?;
        trainer.save_autoencoder(&self.path)?;

        let path = self.path.join(PICTURE);
        if let Some(patches) = data.patches() {
            let mut png = Cursor::new(Vec::new());
            let decoder = trainer.params().weights("W_dec")?;
            let atoms = decoder.read_rows(0..trainer.atoms().min(DRAWN)).wait()?;
            let drawn = patches.draw(&atoms).write_to(&mut png, image::ImageFormat::Png);
            drawn.map_err(|cause| failed(&path, cause))?;
            self.write(PICTURE, png.get_ref())?;
        } else if path.exists() {
            // It is of the run that this one has overwritten.
            fs::remove_file(&path).map_err(|cause| failed(&path, cause))?;
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_file(self.path.join(LOCK));
        if self.new {
            _ = fs::remove_dir(&self.path);
        }
    }
}

fn make_unused() -> io::Result<PathBuf> {
    let mut path = PathBuf::from("wgfuse-run");
    for number in 2_u64.. {
        match fs::create_dir(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                path = format!("wgfuse-run-{number}").into();
            }
            made => {
                made?;
                break;
            }
        }
    }
    Ok(path)
}
