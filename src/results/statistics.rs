use std::{iter::Sum, ops::AddAssign};

/// What searches did. Merge them with `+=` or `sum`: counts add, and the peak is the highest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Batches (calls to search) that ran on a device.
    pub device_batches: u64,
    /// Batches that ran on the host.
    pub host_batches: u64,
    /// Those of the host's batches that the device had failed first.
    pub fallback_batches: u64,
    /// Pairs of a row and an atom that were ranked.
    pub scores: u64,
    /// Those of the scores that a screen ruled out, with no f32 product.
    pub screened_scores: u64,
    /// Rows for which a screen proved that the atoms it let through hold the whole shortlist.
    pub certified_rows: u64,
    /// Atoms that a screen let through to be scored in f32, counted once for each row.
    pub rescored_atoms: u64,
    /// Tiles of rows by atoms that were walked.
    pub tiles: u64,
    /// The most working memory that a search planned for, beyond its inputs and results.
    pub peak_bytes: u64,
    /// Two for each term of each score, however it was reached.
    pub flops: u64,
    /// Bytes copied from a device to the host.
    pub bytes_read_back: u64,
    /// Bytes that the device's batches would have copied, had they downloaded every score.
    pub bytes_of_all_scores: u64,
}

impl AddAssign for Statistics {
    fn add_assign(&mut self, other: Self) {
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        for (total, part) in [
            (&mut self.device_batches, other.device_batches),
            (&mut self.host_batches, other.host_batches),
            (&mut self.fallback_batches, other.fallback_batches),
            (&mut self.scores, other.scores),
            (&mut self.screened_scores, other.screened_scores),
            (&mut self.certified_rows, other.certified_rows),
            (&mut self.rescored_atoms, other.rescored_atoms),
            (&mut self.tiles, other.tiles),
            (&mut self.flops, other.flops),
            (&mut self.bytes_read_back, other.bytes_read_back),
            (&mut self.bytes_of_all_scores, other.bytes_of_all_scores),
        ] {
            *total = total.saturating_add(part);
        }
    }
}

impl Sum for Statistics {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}
