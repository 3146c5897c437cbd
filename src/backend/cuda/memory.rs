//! The operations that only move numbers about.

use super::driver::Driver;
use crate::{
    Result,
    backend::{Convert, Fill, Gather, GatherPart, MatrixView, View},
    shader::layout,
};

pub(super) const WARP: usize = 32;

layout! {
    pub(super) struct ConvertArgs {
        from: u64 as "const u32*",
        to: u64 as "u32*",
        keep: u64 as "const u32*",
        len: u64,
        from_packing: u32 as "Packing",
        to_packing: u32 as "Packing",
        /// In each flag of `keep`, or 0 for none.
        keep_bits: u32,
    }

    /// A part of an array, with the index of its first number.
    pub(super) struct FillArgs {
        to: u64 as "u32*",
        /// A bit for each row, or null.
        rows: u64 as "const u32*",
        first: u64,
        width: u64,
        word: u32,
        /// In each number.
        bits: u32,
        words: u32,
        /// The numbers to set, counted from the first.
        start: u32,
        end: u32,
    }

    /// A part of each array, with the index of its first number.
    pub(super) struct GatherArgs {
        sources: u64 as "const u32*",
        /// Null if rows are copied whole.
        columns: u64 as "const u32*",
        from: u64 as "const u32*",
        to: u64 as "u32*",
        width: u64,
        from_width: u64,
        /// The numbers in each of those columns.
        depth: u64,
        from_first: u64,
        from_len: u64,
        to_first: u64,
        to_len: u64,
        sources_first: u64,
        sources_len: u64,
        source_mask: u32,
        /// In each number.
        bits: u32,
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
        let ([from, to, keep], keep_bits) = (views.map(|view| view.address()), op.keep_bits());
        let args =
            ConvertArgs { from, to, keep, len: len as u64, from_packing, to_packing, keep_bits };
        driver.launch_threads("convert", args, len.div_ceil(4))
    })
}

pub(super) fn fill(driver: &Driver, op: &Fill) -> Result<()> {
    let (width, rows) = op.rows.as_ref().map_or((0, 0), |(width, rows)| (*width, rows.address()));
    op.parts(usize::MAX).try_for_each(|(part, start, view)| {
        let args = FillArgs {
            to: view.address(),
            rows,
            first: part.start as u64,
            width: width as u64,
            word: op.word,
            bits: op.to.packing.bits() as u32,
            words: view.len as u32,
            start: start as u32,
            end: part.len() as u32,
        };
        driver.launch_threads("fill", args, view.len)
    })
}

pub(super) fn gather(driver: &Driver, op: &Gather) -> Result<()> {
    let (columns, depth) = op.column_sources();
    for GatherPart { sources: (rows, sources), from: (old, from), to: (new, to) } in
        op.parts(usize::MAX)
    {
        let args = GatherArgs {
            sources: sources.address(),
            from: from.address(),
            to: to.address(),
            columns: columns.map_or(0, View::address),
            width: op.width as u64,
            from_width: op.old_width() as u64,
            depth: depth as u64,
            from_first: old.start as u64,
            from_len: old.len() as u64,
            to_first: new.start as u64,
            to_len: new.len() as u64,
            sources_first: rows.start as u64,
            sources_len: rows.len() as u64,
            source_mask: op.source_mask,
            bits: op.to.packing.bits() as u32,
        };
        driver.launch_threads("gather", args, to.len)?;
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
