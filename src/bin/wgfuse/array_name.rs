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
    /// A pipe has none, since it is read whole.
    unchanged: Option<Arc<Unchanged>>,
}

impl NamedArray {
    pub fn open(name: &Path) -> Outcome<Self> {
        let (path, tensor) = split(name);
        let unchanged = path.is_file().then(|| Unchanged::watch(&path)).transpose();
        let unchanged =
            unchanged.map_err(|cause| Failure::Message(format!("{path:?}: {cause}")))?;
        Ok(Self { file: ArrayFile::open(path)?, tensor, unchanged })
    }

    /// To be called after reading, and before anything comes of what was read.
    pub fn require_unchanged(&self) -> Outcome {
        self.unchanged.as_ref().map_or(Ok(()), |unchanged| unchanged.check())
    }

    /// The same, for a run, which could not be resumed if the name led to other data.
    pub fn require_in_place(&self) -> Outcome {
        self.unchanged.as_ref().map_or(Ok(()), |unchanged| unchanged.check_in_place())
    }

    pub fn matrix(&self) -> Result<Matrix<'_>> {
        self.file.get(self.tensor.as_deref())?.matrix()
    }
}

/// Paths and tensor names may both hold colons, so the path is the longest part that exists.
pub fn split(name: &Path) -> (PathBuf, Option<String>) {
    let Some(text) = name.to_str().filter(|_| !name.exists()) else { return (name.into(), None) };
    let mut colons = text.rmatch_indices(':').map(|(at, _)| at);
    let at = colons.clone().find(|&at| Path::new(&text[..at]).is_file());
    match at.or_else(|| colons.find(|&at| text[..at].ends_with(".safetensors"))) {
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
