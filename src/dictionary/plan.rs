use super::resident::Method;
use crate::{
    Error, Result,
    plan::search::Workload,
    results::{Reason, Route, Statistics},
};

/// What a search would do, from [`Scorer::plan`](crate::Scorer::plan).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchPlan {
    pub(super) route: Route,
    pub(super) work: Workload,
    pub(super) method: Method,
    pub(super) budget: u64,
}

impl SearchPlan {
    /// Where it would run, and why.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The rows, and the most atoms, in a tile.
    pub fn tile(&self) -> (usize, usize) {
        (self.method.tiling.rows, self.method.tiling.atoms)
    }

    /// The number of tiles.
    pub fn tiles(&self) -> u64 {
        self.method.tiling.count(&self.work)
    }

    /// The most working memory, beyond the dictionary, the rows and the results.
    pub fn peak_bytes(&self) -> u64 {
        self.method.tiling.peak_bytes
    }

    /// 2·B·K·P, where a strict filter lowers K.
    pub fn flops(&self) -> u64 {
        self.work.flops()
    }

    /// Whether the peak is within the budget. If not, the search fails with [`Error::Budget`].
    pub fn admitted(&self) -> bool {
        self.peak_bytes() <= self.budget
    }

    pub(super) fn admit(self) -> Result<Self> {
        match self.admitted() {
            true => Ok(self),
            false => Err(Error::Budget { needed: self.peak_bytes(), budget: self.budget }),
        }
    }

    /// All that can be known before the search has run.
    pub(super) fn statistics(&self) -> Statistics {
        let (on_device, scores) = (self.route.backend.is_device(), self.work.scores());
        Statistics {
            device_batches: on_device.into(),
            host_batches: (!on_device).into(),
            fallback_batches: matches!(self.route.reason, Reason::DeviceFailed(_)).into(),
            scores,
            tiles: self.tiles(),
            peak_bytes: self.peak_bytes(),
            flops: self.flops(),
            bytes_of_all_scores: if on_device { scores.saturating_mul(4) } else { 0 },
            ..Statistics::default()
        }
    }
}
