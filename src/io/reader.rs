use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{Array, ArrayFile, DICTIONARY, Header, access::Spill, bytes::Bytes, layout::Layout};
use crate::{
    Error, Result,
    numbers::{Matrix, Precision},
};

/// One array of an [`ArrayFile`] that stays on disk, and so may be larger than memory. Reading it
/// fails once the file has been written to.
///
/// A compressed array, or one from a pipe, is first copied: to memory or, from 256 MiB on, to the
/// system's temporary folder.
///
/// ```no_run
/// let queries = wgfuse::io::ArrayReader::open("arrays.npz:queries")?;
/// let mut room = Vec::new();
/// let first_ten = queries.read(0..10, &mut room)?;
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct ArrayReader {
    layout: Layout,
    bytes: Bytes,
    /// The file that was named, which may only lead to the bytes.
    named: Bytes,
    /// That file's path, and those of any shards that it is the index of.
    paths: Vec<PathBuf>,
}

impl ArrayReader {
    /// Opens `FILE`, or `FILE:NAME` if that holds several arrays. It must be a matrix or one row.
    ///
    /// # Errors
    /// As [`ArrayFile::open`] and [`ArrayFile::matrix`].
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let (path, tensor) = split_name(name.as_ref());
        Self::new(&path, tensor.as_deref(), &Spill::default(), |array| array.as_matrix())
    }

    /// The same for an array of any rank, whose rows are its last axis.
    pub(crate) fn of_any_rank(path: &Path, tensor: Option<&str>, spill: &Spill) -> Result<Self> {
        Self::new(path, tensor, spill, |array| array.as_rows())
    }

    fn new(
        path: &Path,
        tensor: Option<&str>,
        spill: &Spill,
        layout: fn(&Array<'_>) -> Result<Layout>,
    ) -> Result<Self> {
        let file = ArrayFile::on_disk(path, spill)?;
        if file.metadata(DICTIONARY).is_some() {
            return Err(file.refuse(match path.is_file() {
                true => "is a saved dictionary, not an array",
                false => "is a pipe, and a saved dictionary must be a file",
            }));
        }
        let array = file.array(tensor, Header::numbers)?;
        let paths = [&[path.to_owned()], file.shards()].concat();
        let (layout, bytes) = (layout(&array)?, array.bytes());
        Ok(Self { layout, bytes, named: file.bytes().clone(), paths })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows(&self.bytes)
    }

    /// The numbers in each row.
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// f16 or bf16 if its numbers are stored so, and otherwise f32.
    pub fn precision(&self) -> Precision {
        self.layout.encoding.scalar.precision()
    }

    /// Its file, and then any shards that this is the index of.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Copies some rows into `room`, which can serve again for the next.
    ///
    /// # Errors
    /// [`Error::Shape`] for rows that it lacks; [`Error::Io`], also if the file has changed;
    /// [`Error::OutOfMemory`].
    pub fn read<'a>(&self, rows: Range<usize>, room: &'a mut Vec<u8>) -> Result<Matrix<'a>> {
        if rows.start > rows.end || rows.end > self.rows() {
            return Err(Error::Shape(format!("rows {rows:?} are not among {} rows", self.rows())));
        }
        self.layout.read(&self.bytes, rows, room)
    }

    pub(crate) fn has_floats(&self) -> bool {
        self.layout.encoding.is_float()
    }

    /// Lets go of its files. Each read then opens one again.
    pub(crate) fn close(&mut self) {
        self.bytes.close();
        self.named.close();
    }

    /// Fails if its name no longer leads to the same numbers.
    pub(crate) fn require_in_place(&self) -> Result<()> {
        let shard = self.bytes.file().filter(|_| self.paths.len() > 1);
        self.named.file().into_iter().chain(shard).try_for_each(|file| file.require_in_place())
    }
}

impl fmt::Debug for ArrayReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArrayReader({:?}, {}×{})", self.paths[0], self.rows(), self.width())
    }
}

/// The two parts of `FILE:NAME`. Both may hold colons, so the path is the longest part that exists.
pub(crate) fn split_name(name: &Path) -> (PathBuf, Option<String>) {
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
