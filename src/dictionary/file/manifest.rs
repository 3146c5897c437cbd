//! The JSON in the file's metadata, and the tensors that it calls for.

use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use crate::{
    Dictionary, Error, Metric, Precision, Result,
    backend::host::Codes,
    io::Header,
    plan::search::{Format, screen, tiles::PANEL},
};

pub(super) const VERSION: u64 = 2;
pub(super) const METADATA: &str = crate::io::DICTIONARY;
/// The data start at a multiple of this, so that the codes can be read where they lie.
pub(super) const ALIGNMENT: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    pub version: u64,
    pub atoms: u32,
    pub width: u32,
    pub precision: Precision,
    pub metric: Metric,
    pub screen: bool,
    pub has_bias: bool,
    pub has_mask: bool,
    /// Whether the screen's centre is an axis. Version 1 has none.
    #[serde(default)]
    pub has_axis: bool,
    /// Nor has it ids, or metadata.
    #[serde(default)]
    pub has_ids: bool,
    #[serde(default)]
    pub metadata_words: u32,
    /// The atoms that have been written since the screen's centre was chosen.
    pub newer_than_centre: u32,
    /// If it has the screen's codes, a bound on their length.
    pub longest_codes: Option<f64>,
}

/// A tensor of the file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// One of [`Block::planes`](crate::backend::host::Block::planes).
    Plane(usize),
    Ids,
    Atoms,
    Bias,
    Centre,
    Masked,
    Removed,
    Metadata,
    /// That of the header and the small parts, and that of the [bulk](Self::is_bulk).
    Checksums,
}

impl Part {
    /// Whether it is one of the large parts, which mapping leaves unread.
    pub fn is_bulk(self) -> bool {
        matches!(self, Self::Plane(_) | Self::Atoms | Self::Bias)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plane(plane) => ["screen.coarse", "screen.remainders", "screen.bounds"][plane],
            Self::Ids => "ids",
            Self::Atoms => "atoms",
            Self::Bias => "bias",
            Self::Centre => "screen.centre",
            Self::Masked => "masked",
            Self::Removed => "removed",
            Self::Metadata => "metadata",
            Self::Checksums => "crc32",
        }
    }
}

impl Manifest {
    /// A file's manifest, once the file is known to hold just the tensors that it calls for.
    pub fn of(file: &Header) -> Result<Self> {
        require_little_endian()?;
        let text =
            file.metadata.get(METADATA).ok_or_else(|| file.refuse("is not a wgfuse dictionary"))?;
        let manifest: Self = file.versioned(text, VERSION)?;
        let (atoms, width) = (manifest.atoms as usize, manifest.width as usize);
        let has_sound_codes = manifest.longest_codes.is_none_or(|longest| {
            manifest.screen && screen::suits(atoms, width, 1) && (1.0..1e7).contains(&longest)
        });
        let has_sound_bias = !manifest.has_bias || manifest.metric != Metric::Distance;
        if !(1..1 << 29).contains(&width)
            || matches!(manifest.precision, Precision::Int8 | Precision::I32)
            || !has_sound_codes
            || !has_sound_bias
            || manifest.metadata_words as usize > Dictionary::MAX_METADATA / 4
        {
            return Err(file.damaged(&"they contradict each other"));
        }
        let parts = manifest.parts();
        for (part, dtype, shape) in &parts {
            let (name, entry) = file.entry(Some(part.name()))?;
            let alignment = if matches!(part, Part::Plane(_)) { ALIGNMENT } else { 4 };
            if (entry.dtype, &entry.shape) != (Some(*dtype), shape)
                || entry.bytes.start % alignment != 0
            {
                return Err(file.refuse(format!(
                    "has {name:?} in another type, shape or place than wgfuse saves it"
                )));
            }
        }
        match parts.len() == file.entries.len() {
            true => Ok(manifest),
            false => Err(file.refuse("holds a tensor that its settings have no use for")),
        }
    }

    pub fn format(&self) -> Format {
        Format { width: self.width as usize, packing: self.precision.into(), metric: self.metric }
    }

    fn has_centre(&self) -> bool {
        self.has_axis || self.metric == Metric::Distance
    }

    pub fn panel_words(&self) -> [usize; 3] {
        Codes::panel_words(self.width as usize, self.has_centre())
    }

    /// In the order of their data, each with its type and shape.
    pub fn parts(&self) -> Vec<(Part, Dtype, Vec<usize>)> {
        let (atoms, format, mut parts) = (self.atoms as usize, self.format(), Vec::new());
        let (panels, has_codes) = (atoms.div_ceil(PANEL), self.longest_codes.is_some());
        if has_codes {
            let [quads, _, bounds] = self.panel_words().map(|words| words / PANEL);
            parts.extend(
                [0, 1].map(|plane| (Part::Plane(plane), Dtype::U8, vec![panels, quads, PANEL, 4])),
            );
            parts.push((Part::Plane(2), Dtype::F32, vec![panels, bounds, PANEL]));
        }
        if self.has_ids {
            parts.push((Part::Ids, Dtype::I64, vec![atoms]));
        }
        let dtype = match self.precision {
            Precision::F16 => Dtype::F16,
            Precision::Bf16 => Dtype::BF16,
            _ => Dtype::F32,
        };
        parts.push((Part::Atoms, dtype, vec![atoms, format.packing.room(format.words())]));
        let rest = [
            (self.has_bias, Part::Bias, Dtype::F32, atoms),
            (has_codes && self.has_centre(), Part::Centre, Dtype::F32, format.width),
            (self.has_mask, Part::Masked, Dtype::U32, atoms.div_ceil(32)),
            (self.has_mask, Part::Removed, Dtype::U32, atoms.div_ceil(32)),
            (self.metadata_words > 0, Part::Metadata, Dtype::U8, 4 * self.metadata_words as usize),
            (true, Part::Checksums, Dtype::U32, 2),
        ];
        parts.extend(
            rest.into_iter()
                .filter(|it| it.0)
                .map(|(_, part, dtype, len)| (part, dtype, vec![len])),
        );
        parts
    }
}

/// Words are written and mapped as they lie in memory.
pub(super) fn require_little_endian() -> Result<()> {
    match cfg!(target_endian = "little") {
        true => Ok(()),
        false => Err(Error::Unsupported("dictionary files need a little-endian processor".into())),
    }
}
