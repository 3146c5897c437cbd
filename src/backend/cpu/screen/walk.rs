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
}
