//! `FILE` or `FILE:TENSOR` on the command line.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use wgfuse::{Matrix, Result, io::ArrayFile};

use crate::{
    output::{Failure, Outcome},
    unchanged::Unchanged,
};

pub struct NamedArray {
    file: ArrayFile,
    tensor: Option<String>,
    /// The file, and any shard that holds the array. A pipe is left out, since it is read whole.
    watched: Vec<Arc<Unchanged>>,
}

impl NamedArray {
    pub fn open(name: &Path) -> Outcome<Self> {
        let watch = |path: &Path| {
            let unchanged = path.is_file().then(|| Unchanged::watch(path)).transpose();
            unchanged.map_err(|cause| Failure::Message(format!("{path:?}: {cause}")))
        };
        let (path, tensor) = split(name);
        let mut watched = Vec::from_iter(watch(&path)?);
        let file = ArrayFile::open(path)?;
        watched.extend(file.shards(tensor.as_deref()).1.map_or(Ok(None), watch)?);
        Ok(Self { file, tensor, watched })
    }

    /// The files that it is read from, and any other shards of their model.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.watched
            .iter()
            .map(|unchanged| &unchanged.path)
            .chain(self.file.shards(None).0)
            .cloned()
    }

    /// To be called after reading, and before anything comes of what was read.
    pub fn require_unchanged(&self) -> Outcome {
        self.watched.iter().try_for_each(|unchanged| unchanged.check())
    }

    /// The same, for a run, which could not be resumed if the name led to other data.
    pub fn require_in_place(&self) -> Outcome {
        self.watched.iter().try_for_each(|unchanged| unchanged.check_in_place())
    }

    pub fn matrix(&self) -> Result<Matrix<'_>> {
        self.file.matrix(self.tensor.as_deref())
    }
}

/// Paths and tensor names may both hold colons, so the path is the longest part that exists.
pub fn split(name: &Path) -> (PathBuf, Option<String>) {
    let Some(text) = name.to_str().filter(|_| !name.exists()) else { return (name.into(), None) };
    let mut colons = text.rmatch_indices(':').map(|(at, _)| at);
    let at = colons.clone().find(|&at| Path::new(&text[..at]).is_file());
    let has_names =
        |path: &str| [".safetensors", ".npz", ".json"].iter().any(|it| path.ends_with(it));
    match at.or_else(|| colons.find(|&at| has_names(&text[..at]))) {
        Some(at) => (text[..at].into(), Some(text[at + 1..].into())),
        None => (name.into(), None),
    }
}

/// Refuses to write a file that is one of the inputs.
pub fn require_no_input(output: &Path, inputs: &[PathBuf]) -> Outcome {
    let real = |name: &Path| split(name).0.canonicalize().ok();
    if output.is_file() && inputs.iter().any(|input| real(input) == real(output)) {
        return Err(Failure::Message(format!("--out would replace the input {output:?}")));
    }
    Ok(())
}
