//! `FILE` or `FILE:TENSOR` on the command line.

use std::path::{Path, PathBuf};

use wgfuse::{Matrix, Result, io::ArrayFile};

pub struct NamedArray {
    file: ArrayFile,
    tensor: Option<String>,
}

impl NamedArray {
    pub fn open(name: &Path) -> Result<Self> {
        let (path, tensor) = split(name);
        Ok(Self { file: ArrayFile::open(path)?, tensor })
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
