use crate::{
    backend::device::search::{FEW_ROWS, block_rows},
    hardware::{ProductKernel, Profile},
    numbers::Packing,
    plan::search::{Format, Metric},
};

/// What of a [`Format`] a shader is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Records {
    pub packing: Packing,
    pub has_factors: bool,
    pub is_distance: bool,
}

impl From<Format> for Records {
    fn from(format: Format) -> Self {
        let is_distance = format.metric == Metric::Distance;
        Self { packing: format.packing, has_factors: format.has_factors(), is_distance }
    }
}

/// How a matrix product loads one of its factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Loads {
    /// Four terms of one row or atom at a time.
    Along,
    /// One term of four at a time, for the product whose threads take them in fours.
    Across,
    /// A number at a time.
    Single,
}

/// A shader that scores a tile, and the shape of its workgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Product {
    FewRows,
    Registers,
    /// Through workgroup memory, this many rows at a time.
    Tiles(usize),
}

impl Product {
    pub fn for_rows(rows: usize, chosen: ProductKernel) -> Self {
        match chosen {
            _ if rows <= FEW_ROWS => Self::FewRows,
            ProductKernel::Registers => Self::Registers,
            ProductKernel::Tiles64 => Self::Tiles(block_rows(rows, 64)),
            ProductKernel::Tiles128 => Self::Tiles(block_rows(rows, 128)),
        }
    }

    /// Few rows are retried, but how few is not known on the host.
    pub fn for_retry(chosen: ProductKernel) -> Self {
        Self::for_rows(32, chosen)
    }

    pub fn threads(self, profile: Profile) -> usize {
        match self {
            Self::FewRows if profile == Profile::Hardware => 128,
            Self::FewRows | Self::Registers => 64,
            Self::Tiles(rows) => 4 * rows.min(64),
        }
    }

    /// The threads that share an atom, in the product for few rows.
    pub fn team(profile: Profile) -> usize {
        if profile == Profile::Software { 1 } else { 8 }
    }

    /// Rows and atoms for each workgroup.
    pub fn block(self, profile: Profile) -> (usize, usize) {
        match self {
            Self::FewRows => (4, 4 * self.threads(profile) / Self::team(profile)),
            Self::Registers => (16, 4 * self.threads(profile)),
            Self::Tiles(rows) => (rows, 128),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_less_than_doubles_more_than_a_few_rows() {
        for (rows, &chosen) in
            (9..2000).flat_map(|n| ProductKernel::ALL.iter().map(move |k| (n, k)))
        {
            let (height, _) = Product::for_rows(rows, chosen).block(Profile::Hardware);
            assert!(rows.next_multiple_of(height) < 2 * rows, "{rows} rows in blocks of {height}");
        }
    }
}
