//! The operations that only move numbers about.

use super::{Cuda, driver::Driver};
use crate::{
    Result,
    backend::{Convert, Gather, MatrixView},
    shader::layout,
};

pub(super) const WARP: usize = 32;

layout! {
    pub(super) struct ConvertArgs {
        from: u64 as "const u32*",
        to: u64 as "u32*",
        len: u64,
        from_packing: u32 as "Packing",
        to_packing: u32 as "Packing",
    }

    /// A piece of each array, with the index of its first element.
    pub(super) struct GatherArgs {
        sources: u64 as "const u32*",
        from: u64 as "const u32*",
        to: u64 as "u32*",
        width: u64,
        from_first: u64,
        from_len: u64,
        to_first: u64,
        to_len: u64,
    }

    pub(super) struct NormaliseArgs {
        from: u64 as "const float*",
        to: u64 as "float*",
        count: u64,
        width: u64,
    }
}

pub(super) fn convert(driver: &Driver, op: &Convert) -> Result<()> {
    let [from_packing, to_packing] = [&op.from, &op.to].map(|array| array.packing as u32);
    op.runs(usize::MAX).try_for_each(|(len, views)| {
        let [from, to] = views.map(|view| view.address());
        let args = ConvertArgs { from, to, len: len as u64, from_packing, to_packing };
        driver.launch_threads("convert", args, len.div_ceil(4))
    })
}

pub(super) fn gather(cuda: &Cuda, op: &Gather<'_>) -> Result<()> {
    let sources = cuda.filled(op.sources)?;
    for (new, to) in op.to.pieces() {
        for (old, from) in op.from.pieces() {
            let args = GatherArgs {
                sources: sources.address(),
                from: from.address(),
                to: to.address(),
                width: op.width as u64,
                from_first: old.start as u64,
                from_len: old.len() as u64,
                to_first: new.start as u64,
                to_len: new.len() as u64,
            };
            cuda.driver.launch_threads("gather", args, to.len)?;
        }
    }
    Ok(())
}

pub(super) fn normalise(driver: &Driver, [from, to]: [&MatrixView; 2]) -> Result<()> {
    let width = from.width();
    from.array.zip(&to.array, usize::MAX).try_for_each(|views| {
        let (count, [from, to]) = (views[0].len / width, views.map(|view| view.address()));
        let args = NormaliseArgs { from, to, count: count as u64, width: width as u64 };
        driver.launch_threads("normalise", args, count * WARP)
    })
}
