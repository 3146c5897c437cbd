//! From the names on a command line to open files.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use clap::Args;
use image::DynamicImage;

use super::{
    leaves,
    patches::{self, Patches},
    picture::{self, Decoding},
    rows::{Data, Part},
};
use crate::{
    array_name::{self, NamedArray},
    output::{Failure, Outcome, failed, note},
};

const ARRAYS: &[&str] = &["npy", "npz", "safetensors", "fvecs"];
const PICTURES: &[&str] = &["png", "jpg", "jpeg"];

#[derive(Args)]
pub struct DataNames {
    /// FILE[:NAME] in npy, npz, safetensors or fvecs, whose last axis is a row; or a PNG or JPEG to
    /// cut into patches; or a FOLDER[:NAME] of either [default: a picture that wgfuse draws]
    #[arg(value_name = "DATA")]
    pub names: Vec<PathBuf>,
}

impl DataNames {
    pub fn open(&self, decoding: Decoding) -> Outcome<Source> {
        if !self.names.is_empty() {
            return Source::open(&self.names, decoding);
        }
        note("no DATA was given: using the built-in picture");
        Ok(Source(vec![(PathBuf::new(), File::Picture(leaves::draw().into()))]))
    }
}

/// Files whose rows follow one another. There is at least one.
pub struct Source(Vec<(PathBuf, File)>);

enum File {
    Array(NamedArray),
    Picture(DynamicImage),
}

impl Source {
    pub fn open(names: &[PathBuf], decoding: Decoding) -> Outcome<Self> {
        let mut files = Vec::new();
        for (path, tensor) in names.iter().map(|name| array_name::split(name)) {
            let paths = if path.is_dir() { shards(&path) } else { Ok(vec![path.clone()]) };
            for path in paths.map_err(|cause| failed(&path, cause))? {
                let picture =
                    if tensor.is_none() { picture::read(&path, decoding) } else { Ok(None) };
                let file = match picture.map_err(|cause| failed(&path, cause))? {
                    Some(picture) => File::Picture(picture),
                    None => File::Array(NamedArray::within(path.clone(), tensor.clone())?),
                };
                files.push((path, file));
            }
        }
        Ok(Self(files))
    }

    /// All the files that it is read from.
    pub fn paths(&self) -> Vec<PathBuf> {
        let of_file = |(path, file): &(PathBuf, File)| match file {
            File::Array(array) => Vec::from_iter(array.paths()),
            File::Picture(_) => vec![path.clone()],
        };
        self.0.iter().flat_map(of_file).collect()
    }

    /// A file whose array the other has too.
    pub fn shared_with(&self, other: &Self) -> Option<PathBuf> {
        let theirs = HashSet::<_>::from_iter(other.identities());
        self.identities().find(|ours| theirs.contains(ours)).map(|(path, _)| path)
    }

    fn identities(&self) -> impl Iterator<Item = (PathBuf, Option<&str>)> {
        self.0.iter().filter_map(|(path, file)| match file {
            File::Array(array) => array.identity(),
            File::Picture(_) => Some((path.canonicalize().ok()?, None)),
        })
    }

    /// Its rows, with patches of `side` pixels square from pictures. Errors call them `label`.
    pub fn data(&self, label: &'static str, side: usize) -> Outcome<Data<'_>> {
        let parts = self.0.iter().map(|(path, file)| {
            let part = match file {
                File::Array(array) => Part::Array(array.rows()?, array),
                File::Picture(picture) => Part::Picture(Patches::new(picture, side).map_err(
                    |problem| match self.0.len() {
                        1 => Failure::Message(problem),
                        _ => failed(path, problem),
                    },
                )?),
            };
            Ok((path.as_path(), part))
        });
        Data::new(label, parts.collect::<Outcome<_>>()?)
    }

    /// The side of the patches that would have this width.
    pub fn side_for(&self, width: usize) -> usize {
        match &self.0[0].1 {
            File::Array(_) => 1,
            File::Picture(picture) => (width / patches::channels(picture)).isqrt().max(1),
        }
    }
}

/// A folder's arrays or, if it has none, its pictures; in an order that has 9 before 10.
fn shards(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let mut names = entries.collect::<io::Result<Vec<_>>>()?;
    // A run may be kept beside its data.
    names.retain(|name| {
        !name.as_encoded_bytes().starts_with(b".")
            && !crate::train::FILES.iter().any(|file| name == file)
    });
    // Names that tie in the natural order must not be left in the file system's.
    names.sort();
    names.sort_by(|a, b| alphanumeric_sort::compare_os_str(a, b));
    for endings in [ARRAYS, PICTURES] {
        let is_wanted = |path: &PathBuf| array_name::ends_in(path, endings) && !path.is_dir();
        let paths = Vec::from_iter(names.iter().map(|name| folder.join(name)).filter(is_wanted));
        if !paths.is_empty() {
            return Ok(paths);
        }
    }
    let endings = [ARRAYS, PICTURES].concat().join(", ");
    Err(io::Error::other(format!("the folder has no file that ends in {endings}")))
}
