//! From the names of files and folders to their arrays and pictures.

use std::{
    collections::HashSet,
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::{
    Error, Matrix, Result,
    io::{ArrayReader, Spill, split_name},
    run::FILES,
};

const ARRAYS: &[&str] = &["npy", "npz", "safetensors", "fvecs"];
const PICTURES: &[&str] = &["png", "jpg", "jpeg"];

/// Rows to train on or to encode: those of files or of [matrices](Matrix), one after another.
pub struct Data<'a> {
    /// There is at least one.
    pub(super) parts: Vec<Part<'a>>,
    pub(super) limit: usize,
}

pub(super) struct Part<'a> {
    /// It is empty unless the part is a file's.
    pub path: PathBuf,
    tensor: Option<String>,
    pub source: Source<'a>,
}

pub(super) enum Source<'a> {
    File(ArrayReader),
    Memory(Matrix<'a>),
    /// It is decoded only once a run's settings, or a model's width, say how.
    Picture,
}

impl Data<'static> {
    /// Opens arrays, whose rows are their last axis, or pictures, which are cut into patches. A name is
    /// `FILE`, `FILE:NAME`, `FOLDER` or `FOLDER:NAME`. A folder gives its arrays or, if it has none, its
    /// pictures, in an order that has 9 before 10.
    ///
    /// The arrays stay on disk, as for an [`ArrayReader`]. Pictures need the `pictures` feature.
    ///
    /// # Errors
    /// [`Error::Setting`] if there are no names; [`Error::Io`]; [`Error::Format`].
    pub fn open(names: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        /// A process may have few files open, and data may have many thousands.
        const MOST_OPEN: usize = 16;
        let (mut parts, spill) = (Vec::new(), Spill::default());
        for (named, tensor) in names.into_iter().map(|name| split_name(name.as_ref())) {
            let paths = if named.is_dir() { shards(&named) } else { Ok(vec![named.clone()]) };
            for path in paths.map_err(|cause| Error::Io { path: named, cause })? {
                let source = if tensor.is_none() && is_picture(&path) {
                    Source::Picture
                } else {
                    let mut reader = ArrayReader::of_any_rank(&path, tensor.as_deref(), &spill)?;
                    if parts.len() >= MOST_OPEN {
                        reader.close();
                    }
                    Source::File(reader)
                };
                parts.push(Part { path, tensor: tensor.clone(), source });
            }
        }
        if parts.is_empty() {
            return Err(Error::setting("data", "must name a file or a folder"));
        }
        Ok(Self { parts, limit: usize::MAX })
    }

    /// A picture that wgfuse draws, to try training with no data at hand.
    #[cfg(feature = "pictures")]
    pub fn built_in_picture() -> Self {
        Self::of(Source::Picture)
    }
}

impl<'a> Data<'a> {
    fn of(source: Source<'a>) -> Self {
        Self { parts: vec![Part { path: PathBuf::new(), tensor: None, source }], limit: usize::MAX }
    }

    /// Its rows, and then the other's. Any [limit](Self::first) on either is lifted.
    #[must_use]
    pub fn followed_by(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        Self { limit: usize::MAX, ..self }
    }

    /// Only its first so many rows.
    #[must_use]
    pub fn first(self, rows: usize) -> Self {
        Self { limit: rows.min(self.limit), ..self }
    }

    /// All the files that it is read from.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self.parts.iter().flat_map(|part| match &part.source {
            Source::File(reader) => reader.paths(),
            Source::Memory(_) | Source::Picture => std::slice::from_ref(&part.path),
        });
        paths.map(PathBuf::as_path).filter(|path| !path.as_os_str().is_empty())
    }

    /// A file whose array the other has too, by whatever name each was opened.
    pub(in crate::run) fn shared_with(&self, other: &Data<'_>) -> Option<PathBuf> {
        let theirs = HashSet::<_>::from_iter(other.identities());
        self.identities().find(|ours| theirs.contains(ours)).map(|(path, _)| path)
    }

    fn identities(&self) -> impl Iterator<Item = (PathBuf, Option<String>)> {
        self.parts.iter().filter_map(|it| Some((it.path.canonicalize().ok()?, it.tensor.clone())))
    }
}

impl<'a> From<Matrix<'a>> for Data<'a> {
    fn from(rows: Matrix<'a>) -> Self {
        Self::of(Source::Memory(rows))
    }
}

impl fmt::Debug for Data<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({} parts, from {:?})", self.parts.len(), self.parts[0].path)
    }
}

fn is_picture(path: &Path) -> bool {
    let mut start = [0; 9];
    // A pipe must be opened only once.
    if !path.is_file() || fs::File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_err()
    {
        return false;
    }
    // A safetensors file begins with a length, which could be anything; and then with JSON.
    let has_json = matches!(start[6..], [0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r']);
    !has_json
        && matches!(start, [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] | [0xff, 0xd8, 0xff, ..])
}

fn shards(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let mut names = entries.collect::<io::Result<Vec<_>>>()?;
    // A run may be kept beside its data.
    names.retain(|name| {
        !name.as_encoded_bytes().starts_with(b".") && !FILES.iter().any(|file| name == file)
    });
    // Names that tie in the natural order must not be left in the file system's.
    names.sort();
    names.sort_by(|a, b| alphanumeric_sort::compare_os_str(a, b));
    for endings in [ARRAYS, PICTURES] {
        let is_wanted = |path: &PathBuf| {
            let ending = path.extension().unwrap_or_default();
            endings.iter().any(|wanted| ending.eq_ignore_ascii_case(wanted)) && !path.is_dir()
        };
        let paths = Vec::from_iter(names.iter().map(|name| folder.join(name)).filter(is_wanted));
        if !paths.is_empty() {
            return Ok(paths);
        }
    }
    let endings = [ARRAYS, PICTURES].concat().join(", ");
    Err(io::Error::other(format!("the folder has no file that ends in {endings}")))
}
