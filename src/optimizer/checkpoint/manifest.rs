//! The JSON in a checkpoint's metadata, and the tensors that it calls for.

use std::collections::{BTreeMap, HashSet};

use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    io::Header,
    numbers::{BLOCK, BLOCK_WORDS, Precision},
    optimizer::state::{STATE_SLOTS, kept_in},
    plan::step::{GroupIndex, LossScale, Settings, slot},
};

pub(super) const VERSION: u64 = 3;
pub(super) const METADATA: &str = "wgfuse";
/// The CRC-32 of the manifest, then of each tensor's name and data in the order of the names.
pub(super) const CHECKSUM: &str = "crc32";
pub(super) const WEIGHT: &str = "weight";
pub(super) const STEP: &str = "step";
/// The bits that stand for an average that has not begun: a NaN that arithmetic does not produce.
pub(super) const NO_AVERAGE: u32 = u32::MAX;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    pub version: u64,
    pub settings: Settings,
    pub progress: Progress,
    pub tensors: BTreeMap<String, Membership>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
}

/// What the guard remembers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Progress {
    pub loss_scale: f64,
    pub growth_tracker: u32,
    pub applied: u32,
    pub skipped: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Membership {
    pub group: String,
    pub frozen: bool,
    /// Whether the file holds its moments and average. Only a frozen tensor may lack them.
    pub has_state: bool,
    /// How these two were stored.
    #[serde(default)]
    pub weights: Precision,
    #[serde(default)]
    pub gradient: Precision,
}

/// The name in the file of one of a tensor's arrays. No kind holds a slash, so it is unambiguous.
pub(super) fn key(kind: &str, tensor: &str) -> String {
    format!("{kind}/{tensor}")
}

/// The shape of the bytes that hold an int8 moment of a tensor: a row for each block.
pub(super) fn blocks_shape(shape: &[usize]) -> [usize; 2] {
    [shape.iter().product::<usize>().div_ceil(BLOCK), 4 * BLOCK_WORDS]
}

impl Manifest {
    /// A file's manifest, and its text.
    pub fn of(file: &Header) -> Result<(Self, &str)> {
        let text =
            file.metadata.get(METADATA).ok_or_else(|| file.refuse("is not a wgfuse checkpoint"))?;
        Ok((file.versioned(text, VERSION)?, text))
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Checks the settings, and that the file holds exactly the tensors that they call for.
    pub fn validate(&self, file: &Header) -> Result<()> {
        let damaged = |cause: Error| file.damaged(&cause);
        self.settings.validate().map_err(damaged)?;
        let scale = LossScale::fixed(self.progress.loss_scale);
        scale.validate().map_err(damaged)?;
        if self.progress.growth_tracker >= self.settings.guard.loss_scale.growth_interval {
            return Err(damaged(Error::setting("growth_tracker", "is past its interval")));
        }

        let groups = GroupIndex::of(&self.settings);
        let mut expected = HashSet::from([CHECKSUM.to_owned()]);
        for (name, tensor) in &self.tensors {
            let group = groups.find(&tensor.group).map_err(damaged)?;
            if !tensor.has_state && !tensor.frozen {
                return Err(damaged(Error::tensor(name, "has no state, yet is not frozen")));
            }
            let shape = &file.floats(Some(&key(WEIGHT, name)))?.1.shape;
            let state = STATE_SLOTS
                .filter_map(|slot| Some((slot, kept_in(&self.settings, group, slot)?.0)));
            for (slot, kind) in state.filter(|_| tensor.has_state).chain([(slot::WEIGHTS, WEIGHT)])
            {
                let key = key(kind, name);
                let fits = match file.entry(Some(&key))?.1 {
                    entry if entry.dtype == Some(Dtype::U8) => {
                        slot::MOMENTS.contains(&slot) && entry.shape == blocks_shape(shape)
                    }
                    _ => file.floats(Some(&key))?.1.shape == *shape,
                };
                if !fits {
                    return Err(
                        file.refuse(format!("has {key:?} in another shape than its weights'"))
                    );
                }
                expected.insert(key);
            }
            expected.insert(key(STEP, name));
        }
        match file.entries.keys().find(|&name| !expected.contains(name)) {
            Some(name) => {
                Err(file.refuse(format!("holds {name:?}, which its settings have no use for")))
            }
            None => Ok(()),
        }
    }
}
