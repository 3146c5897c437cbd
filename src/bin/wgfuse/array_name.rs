//! `FILE` or `FILE:TENSOR` on the command line.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use wgfuse::{Dictionary, Engine, Matrix, io::ArrayFile};

use crate::{
    output::{Failure, Outcome, failed},
    unchanged::Unchanged,
};

pub const HELP: &str = "An ARRAY is FILE or FILE:NAME, in npy, npz, safetensors or fvecs. For a model in shards, name its index.json.";

pub struct NamedArray {
    path: PathBuf,
    file: ArrayFile,
    tensor: Option<String>,
    /// The file, and any shard that holds the array. A pipe is left out, since it is read whole.
    watched: Vec<Arc<Unchanged>>,
}

impl NamedArray {
    pub fn open(name: &Path) -> Outcome<Self> {
        let (path, tensor) = split(name);
        Self::within(path, tensor)
    }

    pub fn within(path: PathBuf, tensor: Option<String>) -> Outcome<Self> {
        let watch = |path: &Path| {
            let unchanged = path.is_file().then(|| Unchanged::watch(path)).transpose();
            unchanged.map_err(|cause| failed(path, cause))
        };
        let mut watched = Vec::from_iter(watch(&path)?);
        let file = ArrayFile::map(&path)?;
        watched.extend(file.shards(tensor.as_deref()).1.map_or(Ok(None), watch)?);
        Ok(Self { path, file, tensor, watched })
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

    pub fn matrix(&self) -> Outcome<Matrix<'_>> {
        if self.is_dictionary() {
            return Err(self
                .refuse("is a saved dictionary, not an array; search takes it whole, as --atoms"));
        }
        Ok(self.file.matrix(self.tensor.as_deref())?)
    }

    /// The same for an array of any rank, whose rows are its last axis.
    pub fn rows(&self) -> Outcome<Matrix<'_>> {
        if self.is_dictionary() {
            self.matrix()
        } else {
            Ok(self.file.rows(self.tensor.as_deref())?)
        }
    }

    /// The saved dictionary that it names, if it names one.
    pub fn dictionary(&self, engine: &Engine, maps: bool) -> Outcome<Option<Dictionary>> {
        match self.is_dictionary() && self.tensor.is_none() {
            true if self.watched.is_empty() => {
                Err(self.refuse("is a pipe, and a saved dictionary must be a file"))
            }
            true if maps => Ok(Some(Dictionary::map(engine, &self.path)?)),
            true => Ok(Some(Dictionary::open(engine, &self.path)?)),
            false if maps => Err(self.refuse("is not a saved dictionary, which --mmap is for")),
            false => Ok(None),
        }
    }

    pub fn has_floats(&self) -> bool {
        self.file.get(self.tensor.as_deref()).is_ok()
    }

    /// What tells it from any other array, by whatever name each was opened.
    pub fn identity(&self) -> Option<(PathBuf, Option<&str>)> {
        Some((self.path.canonicalize().ok()?, self.tensor.as_deref()))
    }

    pub fn is_dictionary(&self) -> bool {
        self.file.metadata("wgfuse.dictionary").is_some()
    }

    fn refuse(&self, problem: &str) -> Failure {
        Failure::Message(format!("{:?} {problem}", self.path))
    }
}

/// Paths and tensor names may both hold colons, so the path is the longest part that exists.
pub fn split(name: &Path) -> (PathBuf, Option<String>) {
    let Some(text) = name.to_str().filter(|_| !name.exists()) else { return (name.into(), None) };
    let mut colons = text.rmatch_indices(':').map(|(at, _)| at);
    let at = colons.clone().find(|&at| Path::new(&text[..at]).exists());
    let has_names =
        |path: &str| [".safetensors", ".npz", ".json"].iter().any(|it| path.ends_with(it));
    match at.or_else(|| colons.find(|&at| has_names(&text[..at]))) {
        Some(at) => (text[..at].into(), Some(text[at + 1..].into())),
        None => (name.into(), None),
    }
}

/// Whether a file's extension is one of these, in either case.
pub fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|it| endings.iter().any(|wanted| it.eq_ignore_ascii_case(wanted)))
}

/// Refuses to write a file that is one of the inputs.
pub fn require_no_input(output: &Path, inputs: &[PathBuf]) -> Outcome {
    let real = |name: &Path| split(name).0.canonicalize().ok();
    if output.is_file() && inputs.iter().any(|input| real(input) == real(output)) {
        return Err(Failure::Message(format!("--out would replace the input {output:?}")));
    }
    Ok(())
}
