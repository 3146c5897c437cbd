use fearless_simd::Level;

use super::dots::Dots;
use crate::{backend::cpu::source::Source, results::Rank};

/// What every tile of a search has in common.
pub(in crate::backend::cpu) struct Walk<'a> {
    pub level: Level,
    pub dots: Dots,
    pub source: &'a Source<'a>,
    /// Of the kernels' scores, in which distances are negated.
    pub rank: Rank,
    pub top: usize,
    /// If it has, `top` says nothing of how many atoms a row will keep.
    pub has_threshold: bool,
    /// Whether to try the fewest bits even where they will not pay.
    pub insists: bool,
}
