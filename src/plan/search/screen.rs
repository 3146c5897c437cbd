//! What every screen has in common: when one can serve, and the terms of its bound.
//! `src/backend/screens.md` has the proof.

use super::{Format, Metric};

/// A vector is in range if it is zero, or if its largest magnitude is between this and its inverse.
/// Nothing computed from such vectors overflows, and what underflows is too small to matter.
pub(crate) const RANGE: f32 = (1_u64 << 40) as f32;

/// Below these sizes the plain kernel is as fast. Above the widest, the proof does not hold.
const MIN_ATOMS: usize = 1024;
const WIDTHS: std::ops::RangeInclusive<usize> = 16..=1 << 16;
/// Rescoring costs several plain scores, so a shortlist must be a small share of the atoms.
const ATOMS_PER_PLACE: usize = 32;

/// Whether a screen can serve shortlists of `top` atoms.
pub(crate) fn suits(atoms: usize, width: usize, top: usize) -> bool {
    atoms >= MIN_ATOMS && WIDTHS.contains(&width) && top <= most_places(atoms)
}

/// In a shortlist that a screen serves.
pub(crate) fn most_places(atoms: usize) -> usize {
    atoms / ATOMS_PER_PLACE
}

/// A device's two screens, by the codes that they read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Screen {
    /// For a few rows, in f32, against atoms in int8.
    Bytes,
    /// For many rows, with both sides in f16, on tensor cores.
    Halves,
}

impl Screen {
    /// The rows that the bytes are read for at a time.
    pub const SIFTED_ROWS: usize = 4;
    /// The vectors in a record of halves, and the columns that those are padded to a multiple of.
    pub const GROUP: usize = 16;
    pub const SLICE: usize = 32;

    /// The upper bounds that the halves keep for each row.
    pub fn places(top: usize) -> usize {
        2 * top + 16
    }

    /// The vectors in each record of its copy.
    pub fn group(self) -> usize {
        if self == Self::Bytes { 1 } else { Self::GROUP }
    }

    /// The words in a record: four of bounds for each vector, and then the codes.
    pub fn record_words(self, width: usize) -> usize {
        match self {
            Self::Bytes => 4 + width.next_multiple_of(16) / 4,
            Self::Halves => Self::GROUP * (4 + width.next_multiple_of(Self::SLICE) / 2),
        }
    }

    pub fn words(self, vectors: usize, width: usize) -> usize {
        vectors.div_ceil(self.group()).saturating_mul(self.record_words(width))
    }

    /// About how many times as fast as the plain kernel it is.
    pub fn gain(self, format: Format) -> f32 {
        match self {
            Self::Bytes => format.packing.bits() as f32 / 8.0,
            Self::Halves => 5.0,
        }
    }

    /// Whether a batch is large enough to repay the screen's launches, and the making of a copy if the
    /// atoms are a tensor's.
    pub fn pays(self, rows: usize, elements: u64, is_viewed: bool) -> bool {
        match self {
            Self::Bytes => elements >= 1 << 25,
            // Fewer rows than this wait for memory, and take as long as this many.
            Self::Halves => {
                elements.saturating_mul(rows.max(32) as u64) >= 1 << 31
                    && (!is_viewed || rows >= 128)
            }
        }
    }
}

/// All that a device's rounding can add to the error of an estimate, as a share of `‖x‖·‖d‖`.
pub(crate) fn rounding(format: Format) -> f32 {
    (3.0 + clamping(format)) * (format.width + 16) as f32 * f32::EPSILON
}

/// The most that clamping moves a score, in units of `P + 16` roundings.
pub(crate) fn clamping(format: Format) -> f32 {
    if format.metric == Metric::Cosine { 2.125 } else { 0.0 }
}
