/// The sizes of a search: B, the atoms that are scored, P, and s, which is no more than K.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Workload {
    pub rows: usize,
    pub atoms: usize,
    pub width: usize,
    pub top: usize,
}

impl Workload {
    pub fn scores(&self) -> u64 {
        (self.rows as u64).saturating_mul(self.atoms as u64)
    }

    pub fn flops(&self) -> u64 {
        self.scores().saturating_mul(2 * self.width as u64)
    }

    /// Bytes of one row and its results.
    pub(super) fn row_bytes(&self) -> u64 {
        4 * (self.width as u64 + 2 * self.top as u64 + 1)
    }
}
