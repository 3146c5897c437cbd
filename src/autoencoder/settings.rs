use std::str::FromStr;

use super::model::require_top;
use crate::{
    Engine, Error, Result,
    backend::{MAX_BATCH_TOP_ROWS, MAX_WALK, most_ragged_picks, pool_slots},
    validate::non_negative,
};

/// Which scores a [`Trainer`](crate::Trainer) keeps. It parses from `topk` or `batchtopk`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Architecture {
    /// Each row's s largest.
    #[default]
    TopK,
    /// The s·B largest of the whole batch, so that a row takes as many as it needs. Ties go to the lower
    /// row, and then the lower atom. Its model is a JumpReLU one, with one threshold for all the atoms.
    BatchTopK,
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "topk" => Ok(Self::TopK),
            "batchtopk" => Ok(Self::BatchTopK),
            _ => Err(Error::setting(
                "architecture",
                format!("must be topk or batchtopk, not {name:?}"),
            )),
        }
    }
}

/// What a trainer is told once, beyond its tensors and its optimizer.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(deny_unknown_fields))]
pub(super) struct Settings {
    pub top: usize,
    pub auxiliary_weight: f64,
    pub dead_after: u32,
    pub adopts_mean: bool,
    #[cfg_attr(feature = "io", serde(default))]
    pub measures_unit: bool,
    #[cfg_attr(feature = "io", serde(default))]
    pub architecture: Architecture,
    /// For a start that is made again.
    #[cfg_attr(feature = "io", serde(default))]
    pub seed: u64,
    /// The rows that have ever gone into `RECENT`.
    #[cfg_attr(feature = "io", serde(default))]
    pub recent_rows: u64,
}

impl Settings {
    pub fn validate(&self, engine: &Engine, atoms: usize, width: usize) -> Result<()> {
        for (name, size) in [("atoms", atoms), ("width", width)] {
            if size == 0 {
                return Err(Error::setting(name, "must be at least 1"));
            }
        }
        require_top(self.top, atoms)?;
        non_negative("auxiliary_weight", self.auxiliary_weight)?;
        // Patience is counted in f32.
        if !(1..=1 << 24).contains(&self.dead_after) {
            return Err(Error::setting("dead_after", "must be from 1 to 16,777,216 rows"));
        }
        for (name, size) in [("width", width), ("top", self.top)] {
            if size > MAX_WALK && engine.backend().is_device() {
                return Err(Error::limit(format!(
                    "a GPU trains with a {name} up to {MAX_WALK}, not {size}; the cpu back end can"
                )));
            }
        }
        let limits = engine.as_backend().limits();
        let most = (limits.binding / 4).min(1 << 30);
        if atoms > most {
            return Err(Error::limit(format!("{engine} trains up to {most} atoms, not {atoms}")));
        }
        limits.rows_per_binding(width).map(drop)
    }

    /// The picks for each row among the dead atoms, if any.
    pub fn auxiliary_top(&self, atoms: usize, width: usize) -> Option<usize> {
        (self.auxiliary_weight > 0.0).then(|| (width / 2).min(atoms).max(1))
    }

    pub fn is_ragged(&self) -> bool {
        self.architecture == Architecture::BatchTopK
    }

    /// Refuses a batch that does not fit a binding.
    pub fn admit(&self, engine: &Engine, [rows, atoms, width]: [usize; 3]) -> Result<()> {
        let limits = engine.as_backend().limits();
        let mut most = limits.rows_per_binding(width.max(self.top))?.min(1 << 24);
        if self.is_ragged() && engine.backend().is_device() {
            most = most.min(MAX_BATCH_TOP_ROWS).min(most_ragged_picks(limits.binding) / self.top);
            let fits = |rows| pool_slots([rows, atoms, self.top]) <= limits.binding;
            if !fits(rows.min(most)) {
                most = Vec::from_iter(1..rows.min(most)).partition_point(|&rows| fits(rows));
            }
        }
        match rows <= most {
            true => Ok(()),
            false => Err(Error::limit(format!("a batch can have {most} rows here, not {rows}"))),
        }
    }

    /// The most that a step takes for a batch: some copies of it, and what it keeps for each pick.
    /// The host's back ends list each pick's terms of the gradient.
    pub fn batch_bytes(&self, engine: &Engine, [rows, atoms, width]: [usize; 3]) -> u128 {
        let picks =
            self.top.min(atoms) as u128 + self.auxiliary_top(atoms, width).unwrap_or(0) as u128;
        let for_each_pick = if engine.backend().is_device() { 8 } else { 96 };
        let pooled = if self.is_ragged() { pool_slots([rows, atoms, self.top]) } else { 0 };
        (rows as u128)
            .saturating_mul(24 * width as u128 + for_each_pick * picks)
            .saturating_add(8 * pooled as u128)
    }
}
