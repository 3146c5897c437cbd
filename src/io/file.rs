use std::fmt;
#[cfg(not(target_family = "wasm"))]
use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::{Array, Header, bytes::Bytes, fvecs, header::Entry, npy};
#[cfg(not(target_family = "wasm"))]
use super::{
    ReadAt,
    access::{Access, Spill},
    header::quoted,
    npz::{self, Archive},
    shards,
};
use crate::{
    Result,
    numbers::{Encoding, Matrix, Scalar},
};

/// A file of arrays whose header has been checked: npy, npz, safetensors, fvecs, or the JSON index of
/// a model in safetensors shards. Its contents, not its name, say which.
pub struct ArrayFile {
    header: Header,
    bytes: Bytes,
    #[cfg(not(target_family = "wasm"))]
    members: Option<Box<Members>>,
}

/// The files that hold the arrays of an archive or an index. Each is opened when it is first needed.
#[cfg(not(target_family = "wasm"))]
struct Members {
    place: Place,
    access: Access,
    opened: Vec<OnceLock<ArrayFile>>,
}

#[cfg(not(target_family = "wasm"))]
enum Place {
    Archive(Archive),
    Shards(Vec<PathBuf>),
}

#[cfg(not(target_family = "wasm"))]
impl ArrayFile {
    /// Reads a file into memory. Of a model in shards, each is read when it is first needed.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io), or [`Error::Format`](crate::Error::Format) naming what is
    /// wrong with it; [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::fetch(path.as_ref(), Access::Read)
    }

    /// Maps a file instead, so that it may be larger than memory and only what is used is read. No
    /// program may write into the file or shorten it while it is open: that gives wrong numbers, or has
    /// the system end this process.
    ///
    /// # Errors
    /// As [`Self::open`].
    pub fn map(path: impl AsRef<Path>) -> Result<Self> {
        Self::fetch(path.as_ref(), Access::Map)
    }

    /// Reads only its header. Its arrays give no [`Matrix`], but can be copied out.
    pub(crate) fn on_disk(path: &Path, spill: &Spill) -> Result<Self> {
        Self::fetch(path, Access::InParts(spill.clone()))
    }

    fn fetch(path: &Path, access: Access) -> Result<Self> {
        let (origin, bytes) = (format!("{path:?}"), access.bytes(path)?);
        if shards::as_json(&bytes.head(1 << 8)?).is_none() {
            return Self::parse_any(origin, bytes, access);
        }
        let text = bytes.read_at(0..bytes.size())?;
        let (header, shards) = shards::open(origin, path, shards::as_json(&text).unwrap_or(&text))?;
        Ok(Self::new(header, bytes.clone()).with_members(Place::Shards(shards), access))
    }

    fn parse_any(origin: String, bytes: Bytes, access: Access) -> Result<Self> {
        if !npz::is_archive(&bytes.head(8)?) {
            return Self::parse(origin, bytes);
        }
        let (header, archive) = Archive::open(origin, bytes.clone())?;
        Ok(Self::new(header, bytes).with_members(Place::Archive(archive), access))
    }

    pub(super) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The files that it is the index of.
    pub(super) fn shards(&self) -> &[PathBuf] {
        match self.members.as_deref() {
            Some(Members { place: Place::Shards(shards), .. }) => shards,
            _ => &[],
        }
    }

    pub(crate) fn is_archive(&self) -> bool {
        matches!(self.members.as_deref(), Some(Members { place: Place::Archive(_), .. }))
    }

    fn with_members(self, place: Place, access: Access) -> Self {
        let last = self.header.entries.values().filter_map(|entry| entry.member).max();
        let opened = Vec::from_iter((0..last.map_or(0, |last| last + 1)).map(|_| OnceLock::new()));
        Self { members: Some(Box::new(Members { place, access, opened })), ..self }
    }

    /// The member that holds an array, and the array's name there; or else this file.
    fn holder<'a>(&'a self, name: Option<&'a str>) -> Result<(&'a Self, Option<&'a str>)> {
        let (name, entry) = self.header.entry(name)?;
        let Some((index, Members { place, access, opened })) =
            entry.member.zip(self.members.as_deref())
        else {
            return Ok((self, Some(name)));
        };
        let open = || match place {
            Place::Archive(archive) => {
                let origin = format!("{} in {}", quoted(name), self.header.origin);
                let bytes = archive.member(&self.header, name, index, access)?;
                Ok(Self::new(Header::new(origin, npy::parse(&bytes)?)?, bytes))
            }
            Place::Shards(shards) => {
                let (path, bytes) = (&shards[index], access.bytes(&shards[index])?);
                let origin = format!("{path:?}");
                // This tells PyTorch's shards how to be converted.
                if npz::is_archive(&bytes.head(8)?) {
                    Archive::open(origin.clone(), bytes.clone())?;
                }
                Header::of_safetensors(origin, &bytes).map(|header| Self::new(header, bytes))
            }
        };
        let member = match opened[index].get() {
            Some(member) => member,
            None => open().map(|member| opened[index].get_or_init(|| member))?,
        };
        Ok((member, matches!(place, Place::Shards(..)).then_some(name)))
    }
}

impl ArrayFile {
    /// Takes the bytes of a file, which cannot be an index of shards, nor in a browser an npz file.
    /// `origin` names it in error messages.
    ///
    /// # Errors
    /// [`Error::Format`](crate::Error::Format) naming what is wrong with it.
    pub fn from_bytes(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        let (origin, bytes) = (origin.into(), Bytes::new(bytes));
        #[cfg(not(target_family = "wasm"))]
        return Self::parse_any(origin, bytes, Access::Read);
        #[cfg(target_family = "wasm")]
        Self::parse(origin, bytes)
    }

    /// The same for a file that must be in safetensors.
    pub(crate) fn from_safetensors(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        Ok(Self::new(Header::of_safetensors(origin.into(), &bytes)?, Bytes::new(bytes)))
    }

    fn new(header: Header, bytes: Bytes) -> Self {
        Self {
            header,
            bytes,
            #[cfg(not(target_family = "wasm"))]
            members: None,
        }
    }

    fn parse(origin: String, bytes: Bytes) -> Result<Self> {
        if *bytes.head(npy::MAGIC.len())? == *npy::MAGIC {
            return Ok(Self::new(Header::new(origin, npy::parse(&bytes)?)?, bytes));
        }
        // Only its name can tell ivecs from fvecs, or say what a damaged one was meant to be.
        let lowered = origin.trim_end_matches('"').to_ascii_lowercase();
        let named = [(".fvecs", Scalar::F32), (".ivecs", Scalar::Signed(4))]
            .into_iter()
            .find_map(|(ending, scalar)| lowered.ends_with(ending).then_some(scalar));
        let header =
            Header::of_safetensors(origin.clone(), &bytes).or_else(|error| match fvecs::parse(
                &bytes,
                named.unwrap_or(Scalar::F32),
            )? {
                Err(_) if named.is_none() => Err(error),
                parsed => Header::new(origin, parsed),
            })?;
        Ok(Self::new(header, bytes))
    }

    /// The names of its tensors of every type, in order. The one array of an npy or fvecs file has
    /// the empty name.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.header.entries.keys().map(String::as_str)
    }

    /// A floating-point tensor by name or, given `None`, the file's only tensor.
    ///
    /// # Errors
    /// [`Error::Format`](crate::Error::Format) if it is of another type, or is missing or ambiguous;
    /// the message then lists the tensors on offer. In an npz file or among shards, also whatever
    /// keeps that one from being read.
    pub fn get(&self, name: Option<&str>) -> Result<Array<'_>> {
        self.array(name, Header::floats)
    }

    /// As `get(name)?.matrix()`, but it takes integers too, such as embeddings in int8.
    ///
    /// # Errors
    /// As [`Self::get`] and [`Array::matrix`].
    pub fn matrix(&self, name: Option<&str>) -> Result<Matrix<'_>> {
        self.array(name, Header::numbers)?.matrix()
    }

    /// As [`Self::matrix`], for an array of any rank, whose rows are its last axis: the activations of
    /// so many sequences of so many tokens are a row for each token.
    ///
    /// # Errors
    /// As there, and [`Error::Format`](crate::Error::Format) for Fortran order in more than two
    /// dimensions.
    pub fn rows(&self, name: Option<&str>) -> Result<Matrix<'_>> {
        let array = self.array(name, Header::numbers)?;
        array.view(array.as_rows()?)
    }

    pub(super) fn array<'a>(&'a self, name: Option<&str>, find: Find) -> Result<Array<'a>> {
        let (file, name) = (self, Some(self.header.entry(name)?.0));
        #[cfg(not(target_family = "wasm"))]
        let (file, name) = file.holder(name)?;
        let (header, (name, entry, encoding)) = (&file.header, find(&file.header, name)?);
        Ok(Array { header, name, entry, encoding, file: &file.bytes })
    }

    /// A value of a safetensors file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata.get(key).map(String::as_str)
    }

    pub(crate) fn refuse(&self, problem: impl Into<String>) -> crate::Error {
        self.header.refuse(problem)
    }

    pub(crate) fn holds(&self, name: &str) -> bool {
        self.header.entries.contains_key(name)
    }
}

pub(super) type Find =
    for<'a> fn(&'a Header, Option<&str>) -> Result<(&'a str, &'a Entry, Encoding)>;

impl fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArrayFile({}, {} tensors)", self.header.origin, self.header.entries.len())
    }
}
