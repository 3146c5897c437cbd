//! The operations that only move numbers about.

use bytemuck::{Pod, Zeroable};

use super::{Cuda, driver::Driver};
use crate::{
    Result,
    backend::{Array, Convert, Gather},
};

pub(super) const KERNELS: [&str; 4] = ["stage", "convert", "gather", "normalise"];
pub(super) const WARP: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ConvertArgs {
    arrays: [u64; 2],
    len: u64,
    packings: [u32; 2],
}

pub(super) fn convert(driver: &Driver, op: &Convert) -> Result<()> {
    let packings = [&op.from, &op.to].map(|array| array.packing as u32);
    op.runs(usize::MAX).try_for_each(|(len, views)| {
        let args =
            ConvertArgs { arrays: views.map(|view| view.address()), len: len as u64, packings };
        driver.launch_threads("convert", args, len.div_ceil(4))
    })
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GatherArgs {
    arrays: [u64; 3],
    width: u64,
    /// The first element and the length of the old piece, then of the new.
    pieces: [u64; 4],
}

pub(super) fn gather(cuda: &Cuda, op: &Gather<'_>) -> Result<()> {
    let sources = cuda.filled(op.sources)?;
    for (new, to) in op.to.pieces() {
        for (old, from) in op.from.pieces() {
            let args = GatherArgs {
                arrays: [&sources, from, to].map(|view| view.address()),
                width: op.width as u64,
                pieces: [old.start, old.len(), new.start, new.len()].map(|n| n as u64),
            };
            cuda.driver.launch_threads("gather", args, to.len)?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NormaliseArgs {
    arrays: [u64; 2],
    count: u64,
    width: u64,
}

pub(super) fn normalise(driver: &Driver, from: &Array, to: &Array, width: usize) -> Result<()> {
    from.zip(to, usize::MAX).try_for_each(|views| {
        let (count, arrays) = (views[0].len / width, views.map(|view| view.address()));
        let args = NormaliseArgs { arrays, count: count as u64, width: width as u64 };
        driver.launch_threads("normalise", args, count * WARP)
    })
}
