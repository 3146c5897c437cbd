//! What a checked checkpoint holds, whether its bytes are in memory or on disk.

use std::fmt;

use safetensors::Dtype;

use super::manifest::{self, CHECKSUM, Manifest, Membership, STEP, WEIGHT};
use crate::{
    Params, ParamsBuilder, Precision, Result,
    io::{Checksum, Header, ReadAt},
    memory::split,
};

pub(crate) struct Contents<F: ?Sized = dyn ReadAt> {
    pub(super) header: Header,
    pub(super) manifest: Manifest,
    pub(super) file: F,
}

impl<F: ReadAt + 'static> Contents<F> {
    pub(super) fn check(origin: String, file: F) -> Result<Self> {
        let header = Header::of_safetensors(origin, &file)?;
        let (manifest, text) = Manifest::of(&header)?;
        let start = Checksum::new(text.as_bytes());
        let contents = Self { header, manifest, file };
        contents.any().validate(start).map(|()| contents)
    }

    pub(crate) fn any(&self) -> &Contents {
        self
    }
}

impl Contents {
    fn validate(&self, start: Checksum) -> Result<()> {
        if self.header.entries.contains_key(CHECKSUM)
            && self.integer(CHECKSUM)? != self.checksum(start)?
        {
            return Err(self.header.refuse("is damaged: its checksum does not match"));
        }
        self.manifest.validate(&self.header)?;
        self.manifest.tensors.keys().try_for_each(|name| self.step_count(name).map(drop))
    }

    /// Adds its tensors to a checksum.
    pub(super) fn checksum(&self, mut sum: Checksum) -> Result<i64> {
        for (name, entry) in self.header.entries.iter().filter(|(name, _)| *name != CHECKSUM) {
            sum.add(name.as_bytes());
            for part in split(entry.bytes.clone(), 1 << 20) {
                sum.add(&self.file.read_at(part)?);
            }
        }
        Ok(sum.finish())
    }

    fn integer(&self, name: &str) -> Result<i64> {
        let (_, entry) = self.header.entry(Some(name))?;
        if entry.dtype == Some(Dtype::I64)
            && entry.bytes.len() == 8
            && let Some(&bytes) = self.file.read_at(entry.bytes.clone())?.first_chunk()
        {
            return Ok(i64::from_le_bytes(bytes));
        }
        Err(self.header.refuse(format!("has {name:?} as something other than one I64")))
    }

    pub(super) fn step_count(&self, tensor: &str) -> Result<u32> {
        let count = self.integer(&manifest::key(STEP, tensor))?;
        let refuse = |_| self.header.refuse(format!("counts {count} steps for {tensor:?}"));
        u32::try_from(count).map_err(refuse)
    }

    /// The steps that were applied or skipped.
    pub(crate) fn steps(&self) -> u64 {
        u64::from(self.manifest.progress.applied) + u64::from(self.manifest.progress.skipped)
    }

    pub(crate) fn note(&self, key: &str) -> Option<&str> {
        self.manifest.notes.get(key).map(String::as_str)
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let shape = |name| &*self.header.entries[&manifest::key(WEIGHT, name)].shape;
        self.manifest.tensors.keys().map(move |name| (name.as_str(), shape(name)))
    }

    pub(super) fn params(&self) -> ParamsBuilder {
        let declared = self.tensors().fold(Params::builder(), |params, (name, shape)| {
            let Membership { weights, gradient, .. } = self.manifest.tensors[name];
            params.weight_precision(weights).gradient_precision(gradient).add(name, shape)
        });
        declared.weight_precision(Precision::F32).gradient_precision(Precision::F32)
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tensors()).finish()
    }
}
