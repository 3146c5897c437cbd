//! The ways in which a file's bulk reaches memory.

use std::ops::Range;

#[cfg(not(target_family = "wasm"))]
use crate::io::OnDisk;
use crate::{
    Result,
    backend::{Placement, host::Pages},
    io::{Checksum, ReadAt},
};

pub(super) trait Storage: ReadAt {
    /// Some of its words, at least one, which can be written with no effect on it. With a `sum`, they
    /// are a copy, and are added to that. With none they may be mapped.
    fn pages(&self, bytes: Range<usize>, sum: Option<&mut Checksum>) -> Result<Pages>;
}

impl Storage for &[u8] {
    fn pages(&self, bytes: Range<usize>, sum: Option<&mut Checksum>) -> Result<Pages> {
        let mut pages = Pages::allocate(bytes.len() / 4, Placement::streamed())?;
        bytemuck::cast_slice_mut(pages.words_mut()).copy_from_slice(&self[bytes.clone()]);
        if let Some(sum) = sum {
            sum.add(&self[bytes]);
        }
        Ok(pages)
    }
}

#[cfg(not(target_family = "wasm"))]
impl Storage for OnDisk {
    fn pages(&self, bytes: Range<usize>, sum: Option<&mut Checksum>) -> Result<Pages> {
        let Some(sum) = sum else { return self.with(|file| Pages::map(file, bytes)) };
        let mut pages = Pages::allocate(bytes.len() / 4, Placement::streamed())?;
        self.read_summing(bytes.start, bytemuck::cast_slice_mut(pages.words_mut()), sum)?;
        Ok(pages)
    }
}
