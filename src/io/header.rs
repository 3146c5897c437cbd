//! What a file's header says: its arrays, and where their bytes lie.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use serde::{Deserialize, de::DeserializeOwned};

use crate::{Error, Result, error::excerpt, numbers::Encoding, sort::sort_by_key};

/// The metadata that marks a file as a saved dictionary.
pub(crate) const DICTIONARY: &str = "wgfuse.dictionary";

/// One array of a file. Its bytes are known to be there.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub shape: Vec<usize>,
    /// Only a safetensors file's has one.
    pub dtype: Option<safetensors::Dtype>,
    /// `None` for a type that is neither floating point nor an integer.
    pub encoding: Option<Encoding>,
    pub order: Order,
    pub bytes: Range<usize>,
    /// In a file that only lists its arrays, the member that holds this one. Nothing else is known.
    pub member: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    C,
    Fortran,
    /// As in C, with each row after its length.
    Fvecs,
}

impl Entry {
    /// Its shape, for a message.
    pub fn shown(&self) -> String {
        excerpt(format_args!("{:?}", self.shape), 60)
    }

    pub fn float_encoding(&self) -> Option<Encoding> {
        self.encoding.filter(|encoding| encoding.is_float())
    }
}

/// The header of a file of one array, which has the empty name.
pub(super) fn unnamed(entry: Entry) -> Parsed {
    Ok(([(String::new(), entry)].into(), Default::default()))
}

/// The header of a file that only lists its arrays, given each one's name and member.
#[cfg(not(target_family = "wasm"))]
pub(super) fn listing(arrays: impl Iterator<Item = (String, usize)>) -> Parsed {
    let entry = |member| Entry { member: Some(member), ..Entry::default() };
    Ok((arrays.map(|(name, member)| (name, entry(member))).collect(), Default::default()))
}

/// A header's entries and metadata, or what is wrong with it.
pub(super) type Parsed = Result<(BTreeMap<String, Entry>, HashMap<String, String>), String>;

pub(super) fn truncated(promised: impl std::fmt::Display, held: usize) -> String {
    format!("is truncated: its header promises {promised} bytes, and it holds {held}")
}

#[derive(Debug)]
pub(crate) struct Header {
    /// What error messages call the file.
    pub origin: String,
    pub entries: BTreeMap<String, Entry>,
    pub metadata: HashMap<String, String>,
}

impl Header {
    pub(super) fn new(origin: String, parsed: Parsed) -> Result<Self> {
        match parsed {
            Ok((entries, metadata)) => Ok(Self { origin, entries, metadata }),
            Err(problem) => Err(Error::Format { origin, problem: excerpt(problem, 200) }),
        }
    }

    pub fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Format { origin: self.origin.clone(), problem: problem.into() }
    }

    pub fn damaged(&self, cause: &dyn std::fmt::Display) -> Error {
        self.refuse(format!("has damaged settings: {}", excerpt(cause, 200)))
    }

    /// Reads settings in JSON, once their version is known to be no later than `latest`.
    pub fn versioned<T: DeserializeOwned>(&self, text: &str, latest: u64) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }

        let unreadable = |cause| self.damaged(&cause);
        match serde_json::from_str::<Versioned>(text).map_err(unreadable)?.version {
            0 => Err(self.refuse("has format version 0, which never existed")),
            found if found > latest => Err(Error::Version { found, supported: latest }),
            _ => serde_json::from_str(text).map_err(unreadable),
        }
    }

    /// An array by name or, given `None`, the only one.
    pub fn entry(&self, name: Option<&str>) -> Result<(&str, &Entry)> {
        let entries = &self.entries;
        let found = match name {
            Some(name) => entries.get_key_value(name),
            None => entries.first_key_value().filter(|_| entries.len() == 1),
        };
        found.map(|(name, entry)| (name.as_str(), entry)).ok_or_else(|| {
            self.refuse(match name {
                _ if entries.is_empty() => "holds no tensors".into(),
                Some(name)
                    if entries
                        .values()
                        .all(|entry| entry.dtype.is_none() && entry.member.is_none()) =>
                {
                    format!("is an npy or fvecs file, whose one array has no name such as {name:?}")
                }
                Some(name) => format!("has no tensor {name:?}; it holds {}", self.offer(name)),
                None => format!("holds several tensors, so name one of {}", self.offer("")),
            })
        })
    }

    /// The same, if it is of floating point.
    pub fn floats(&self, name: Option<&str>) -> Result<(&str, &Entry, Encoding)> {
        let (name, entry) = self.entry(name)?;
        let refuse = || self.refuse_type(name, entry, "F16, BF16, F32 or F64");
        entry.float_encoding().map(|encoding| (name, entry, encoding)).ok_or_else(refuse)
    }

    /// The same, if it is of floating point or of integers.
    pub fn numbers(&self, name: Option<&str>) -> Result<(&str, &Entry, Encoding)> {
        let (name, entry) = self.entry(name)?;
        let refuse = || self.refuse_type(name, entry, "F16, BF16, F32, F64 or an integer type");
        entry.encoding.map(|encoding| (name, entry, encoding)).ok_or_else(refuse)
    }

    fn refuse_type(&self, name: &str, entry: &Entry, wanted: &str) -> Error {
        self.refuse(match entry.dtype {
            Some(dtype) => format!("has {} in {dtype}, not {wanted}", quoted(name)),
            None => "holds integers, not float16, float32 or float64".into(),
        })
    }

    /// Some of the tensors, led by those whose names are most like `wanted`, then by the largest.
    fn offer(&self, wanted: &str) -> String {
        const SHOWN: usize = 12;
        let mut entries = Vec::from_iter(&self.entries);
        sort_by_key(&mut entries, |(name, entry)| {
            let alike = !wanted.is_empty() && (name.contains(wanted) || wanted.contains(*name));
            let prefix = name.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count();
            std::cmp::Reverse((alike, prefix, entry.bytes.len()))
        });
        let shown = entries.iter().take(SHOWN);
        let shown = shown.map(|(name, entry)| match entry.member {
            Some(_) => quoted(name),
            None => format!("{} {}", quoted(name), entry.shown()),
        });
        let more = (entries.len() > SHOWN).then(|| format!("and {} more", entries.len() - SHOWN));
        shown.chain(more).collect::<Vec<_>>().join(", ")
    }
}

/// A name from a file, for a message.
pub(super) fn quoted(name: &str) -> String {
    excerpt(format_args!("{name:?}"), 120)
}
