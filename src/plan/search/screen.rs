//! What every screen has in common: when one can serve, and the terms of its bound.
//! `src/backend/screens.md` has the proof.

use super::{Format, Metric, Workload};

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

/// The share of `‖x‖² + ‖d‖²`, once both are centred, by which the CPU's rounding can move half a
/// distance.
#[inline(always)]
pub(crate) fn distance_rounding(width: usize) -> f64 {
    1.01 * (width + 24) as f64 * f64::from(f32::EPSILON / 2.0)
}

/// A device's screens, by the codes that they read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Screen {
    /// For a few rows, in f32, against atoms in int8.
    Bytes,
    /// For many rows, with both sides in f16, on tensor cores.
    Halves,
    /// For many rows, with both sides in int8, by WGSL's packed dot product.
    Packed,
}

impl Screen {
    /// The rows that the bytes are read for at a time.
    pub const SIFTED_ROWS: usize = 4;
    /// The vectors in a record of halves, and the columns that those are padded to a multiple of.
    pub const GROUP: usize = 16;
    pub const SLICE: usize = 32;

    /// The longest list that a workgroup can sort and rescore.
    pub const MOST_PLACES: usize = 1024;

    /// The screen whose copy of the atoms it reads.
    pub fn copy(self) -> Self {
        if self == Self::Packed { Self::Bytes } else { self }
    }

    /// The upper bounds that it keeps for each row.
    pub fn places(self, top: usize, width: usize) -> usize {
        match self {
            Self::Bytes => 0,
            Self::Halves => top.saturating_mul(2).saturating_add(16),
            // Its bounds are looser, and more so the wider the vectors are beside their usual score.
            Self::Packed => {
                let wanted = top.saturating_mul((width / 40).clamp(4, 20)).saturating_add(64);
                wanted.min(Self::MOST_PLACES).max(top.saturating_mul(4))
            }
        }
    }

    /// The vectors in each record of its copy.
    pub fn group(self) -> usize {
        if self == Self::Halves { Self::GROUP } else { 1 }
    }

    /// The words in a record: four of bounds for each vector, and then the codes.
    pub fn record_words(self, width: usize) -> usize {
        match self {
            Self::Bytes | Self::Packed => 4 + width.next_multiple_of(16) / 4,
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
            Self::Packed => 2.0,
        }
    }

    /// Whether a batch is large enough to repay the screen's launches, and the making of a copy if the
    /// atoms are a tensor's.
    pub fn pays(self, batch: &Workload, is_viewed: bool) -> bool {
        let &Workload { rows, atoms, width, top } = batch;
        let elements = atoms as u64 * width as u64;
        // Fewer rows than this wait for memory, and take as long as this many.
        let terms = elements.saturating_mul(rows.max(32) as u64);
        match self {
            Self::Bytes => elements >= 1 << 25,
            _ if is_viewed && rows < 128 => false,
            Self::Halves => terms >= 1 << 31,
            // Bounding each score, and keeping the lists, must cost less than the product that it saves.
            Self::Packed => {
                terms >= 1 << 30 && width >= 256 && atoms >= 48 * self.places(top, width)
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
