use std::fmt;

use super::{Array, Entry, Header, Parsed, Stored, npy, safetensors};
use crate::{Error, Result};

/// An npy or safetensors file whose header has been checked. Its contents, not its name, say which.
pub struct ArrayFile {
    origin: String,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    header: Header,
}

#[cfg(not(target_family = "wasm"))]
impl ArrayFile {
    /// Maps a file into memory, so that it may be larger than that. Nothing may change or truncate
    /// the file while it is open.
    ///
    /// # Errors
    /// [`Error::Io`], or [`Error::Format`] naming what is wrong with it.
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        // A pipe cannot be mapped, and must be opened only once.
        if !path.is_file() {
            return Self::read(path);
        }
        #[expect(unsafe_code, reason = "no mapping of a file can be proved safe")]
        // SAFETY: the bytes are only ever read as numbers, for which any bits are valid, and the
        // caller is told not to change the file meanwhile.
        let mapped =
            std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        match mapped {
            Ok(mapped) => Self::parse(format!("{path:?}"), Box::new(mapped)),
            Err(_) => Self::read(path),
        }
    }

    pub(crate) fn read(path: &std::path::Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Self::parse(format!("{path:?}"), Box::new(bytes))
    }
}

impl ArrayFile {
    /// Takes the bytes of a file. `origin` names it in error messages.
    ///
    /// # Errors
    /// [`Error::Format`] naming what is wrong with it.
    pub fn from_bytes(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        Self::parse(origin.into(), Box::new(bytes))
    }

    // Spares the JavaScript package the npy parser. It is no part of the API.
    #[doc(hidden)]
    pub fn from_safetensors(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        Self::new(origin.into(), safetensors::parse(&bytes), Box::new(bytes))
    }

    fn parse(origin: String, bytes: Box<dyn AsRef<[u8]> + Send + Sync>) -> Result<Self> {
        let all = (*bytes).as_ref();
        let parse = if all.starts_with(npy::MAGIC) { npy::parse } else { safetensors::parse };
        Self::new(origin, parse(all), bytes)
    }

    fn new(
        origin: String,
        header: Parsed,
        bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    ) -> Result<Self> {
        match header {
            Ok(header) => Ok(Self { origin, bytes, header }),
            Err(problem) => Err(Error::Format { origin, problem }),
        }
    }

    /// The names of its tensors of every type, in order. An npy file's one array has the empty name.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.header.entries.keys().map(String::as_str)
    }

    /// A floating-point tensor by name or, given `None`, the file's only tensor.
    ///
    /// # Errors
    /// [`Error::Format`] if it is of another type, or is missing or ambiguous; the message then
    /// lists the tensors on offer.
    pub fn get(&self, name: Option<&str>) -> Result<Array<'_>> {
        let (name, entry) = self.entry(name)?;
        let Some(encoding) = entry.encoding else {
            return Err(
                self.refuse(format!("has {name:?} in {}, not F16, BF16, F32 or F64", entry.dtype))
            );
        };
        Ok(Array { file: self, name, entry, encoding })
    }

    /// A value of a safetensors file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata.get(key).map(String::as_str)
    }

    fn entry(&self, name: Option<&str>) -> Result<(&str, &Entry)> {
        let entries = &self.header.entries;
        let found = match name {
            Some(name) => entries.get_key_value(name),
            None => entries.first_key_value().filter(|_| entries.len() == 1),
        };
        found.map(|(name, entry)| (name.as_str(), entry)).ok_or_else(|| {
            self.refuse(match name {
                _ if entries.is_empty() => "holds no tensors".into(),
                Some(name) if self.bytes().starts_with(npy::MAGIC) => {
                    format!("is an npy file, whose one array has no name such as {name:?}")
                }
                Some(name) => format!("has no tensor {name:?}; it holds {}", self.offer(name)),
                None => format!("holds several tensors, so name one of {}", self.offer("")),
            })
        })
    }

    /// Some of the tensors, led by those whose names are most like `wanted`, then by the largest.
    fn offer(&self, wanted: &str) -> String {
        const SHOWN: usize = 12;
        let mut entries: Vec<_> = self.header.entries.iter().collect();
        entries.sort_by_key(|(name, entry)| {
            let alike = !wanted.is_empty() && (name.contains(wanted) || wanted.contains(*name));
            let prefix = name.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count();
            std::cmp::Reverse((alike, prefix, entry.bytes.len()))
        });
        let shown =
            entries.iter().take(SHOWN).map(|(name, entry)| format!("{name:?} {:?}", entry.shape));
        let more = (entries.len() > SHOWN).then(|| format!("and {} more", entries.len() - SHOWN));
        shown.chain(more).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Format { origin: self.origin.clone(), problem: problem.into() }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    pub(crate) fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.entries.get(name).map(|entry| &*entry.shape)
    }

    /// A safetensors file's tensors as they are stored, in order.
    pub(crate) fn stored(&self) -> impl Iterator<Item = Stored<'_>> + Clone {
        self.header.entries.iter().filter_map(|(name, entry)| {
            Some((&**name, entry.stored_as?, &*entry.shape, &self.bytes()[entry.bytes.clone()]))
        })
    }

    /// The shape and contents of a tensor, if it is there and of type U8.
    pub(crate) fn bytes_tensor(&self, name: &str) -> Option<(&[usize], &[u8])> {
        let entry = self.header.entries.get(name).filter(|entry| entry.dtype == "U8")?;
        Some((&entry.shape, &self.bytes()[entry.bytes.clone()]))
    }

    /// The value of a tensor that holds one I64.
    pub(crate) fn integer(&self, name: &str) -> Result<i64> {
        let (_, entry) = self.entry(Some(name))?;
        match self.bytes()[entry.bytes.clone()].try_into() {
            Ok(bytes) if entry.dtype == "I64" => Ok(i64::from_le_bytes(bytes)),
            _ => Err(self.refuse(format!("has {name:?} as something other than one I64"))),
        }
    }
}

impl fmt::Debug for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArrayFile({}, {} tensors)", self.origin, self.header.entries.len())
    }
}
